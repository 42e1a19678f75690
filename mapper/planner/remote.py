"""The worst placement that still uses a core once: a baseline for what locality is worth."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from rankpin.mapper.narrowing import keep_cpus
from rankpin.mapper.planner.default import place
from rankpin.mapper.planner.layout import Hand, Home, Layout, Share, domains_of
from rankpin.mapper.planner.memory import ordinary_memory
from rankpin.mapper.request import Request


def place_remotely(layout: Layout, hands: Sequence[Hand], request: Request) -> list[Share]:
    """Plan as if each rank's GPUs hung from the domains that are farthest from them."""
    node = layout.node
    # Swapping with another GPU, where there is one, keeps the ranks as large as they would be.
    real = domains_of(home for hand in hands for home in layout.homes(hand))
    load: Counter[int] = Counter()
    opposite: dict[tuple[Home, ...], frozenset[int]] = {}
    for homes in dict.fromkeys(layout.homes(hand) for hand in hands if hand):
        near = domains_of(homes)
        ranked = sorted(layout.domains, key=lambda domain: (load[domain], domain not in real))
        ranked.sort(key=lambda domain: node.remoteness(near, [domain]), reverse=True)
        far = [domain for domain in ranked if domain not in near][: len(near)] or ranked
        load.update(far)
        opposite[homes] = frozenset().union(*(node.numa_node(domain).cpus for domain in far))
    moved = [tuple(replace(g, cpus=opposite[layout.homes(hand)]) for g in hand) for hand in hands]
    avoided = real - load.keys()  # or a rank would grow towards its GPU
    cores = [core for core in node.cores if core.numa not in avoided]
    if len(cores) >= len(hands) * (request.cores_per_rank or 1):
        node = keep_cpus(node, {cpu for core in cores for cpu in core.cpus})
    shares = place(Layout(node), moved, request)
    return [replace(share, gpus=hand) for share, hand in zip(shares, hands, strict=True)]


def remote_domain(layout: Layout, share: Share) -> Collection[int]:
    """Where to take memory from: far from the rank's GPUs first, and then from its cores."""
    node = layout.node
    cores = node.domains_of(share.cpus)
    gpus = domains_of(layout.homes(share.gpus))
    candidates = [numa.index for numa in ordinary_memory(node)]

    def remoteness(domain: int) -> tuple[tuple[int, bool], ...]:
        return node.remoteness(gpus or cores, [domain]), node.remoteness(cores, [domain])

    # Counted on from the rank's own domain, so that ties spread over the memory controllers.
    candidates.sort(key=lambda domain: (domain <= cores[0], domain))
    return [max(candidates, key=remoteness)] if candidates else cores
