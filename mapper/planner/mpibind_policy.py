"""mpibind's placement, for people who want to switch without changing their results."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter

from rankpin.common.errors import RankpinError
from rankpin.common.grouping import flat, grouped, in_blocks
from rankpin.mapper.mpibind_settings import Settings, parse_settings
from rankpin.mapper.node import Core, Gpu, Node
from rankpin.mapper.placement import Rank
from rankpin.mapper.planner.node_index import NodeIndex, Share
from rankpin.mapper.planner.policy import Policy
from rankpin.mapper.planner.resources import usable
from rankpin.mapper.request import Request, flag
from rankpin.mapper.variables import BLAS_THREADS

_FOREIGN_OPTIONS = ("cores_per_rank", "gpus_per_rank", "equal")
_Level = Callable[[Core], int | None]
# The levels of hwloc's tree: all of them, and those between a domain and its cores.
_TREE: list[_Level] = [attrgetter(name) for name in ("package", "numa", "l3", "l2")]
_LEVELS: list[_Level] = [attrgetter(name) for name in ("numa", "package", "l3", "l2")]


class Mpibind(Policy):
    def __init__(self, request: Request) -> None:
        # mpibind pins threads, and chooses neither memory nor NICs.
        memory = "none" if request.memory == "auto" else request.memory
        pin_threads = "yes" if request.pin_threads == "auto" else request.pin_threads
        super().__init__(replace(request, memory=memory, pin_threads=pin_threads, nic="none"))
        self.settings = parse_settings(request.mpibind or "")

    def usable(self, node: Node) -> Node:
        return _restricted(node, self.request)

    def place(self, index: NodeIndex, ranks: int) -> list[Share]:
        return _place(index, self.request, self.settings, ranks)

    def finish(self, rank: Rank) -> Rank:
        if not self.settings.on:
            return replace(rank, env={}, unset=())
        return replace(rank, env={k: v for k, v in rank.env.items() if k not in BLAS_THREADS})


POLICY = Mpibind


def _restricted(node: Node, request: Request) -> Node:
    """As `usable`, but mpibind forgives a restriction, and drops the GPUs that it strands."""
    given = request.to_options()
    if foreign := [name for name in _FOREIGN_OPTIONS if given.get(name)]:
        raise RankpinError(f"mpibind has no {flag(foreign[0])}; drop it, or --policy mpibind")
    cpus = [cpu for cpu in request.cpus or () if cpu in node.cpus]
    numa = [n.index for n in node.numa if n.index in (request.numa or ()) and n.cpus & node.cpus]
    if (request.cpus and not cpus) or (request.numa and not numa):
        node = node.noting("the restriction leaves no CPU, so it is ignored, as mpibind does")
    kept = usable(node, replace(request, cpus=tuple(cpus) or None, numa=tuple(numa) or None))
    gpus = [g for g in kept.gpus if g.cpus & kept.cpus or g.cpus.isdisjoint(node.cpus)]
    cores = _resorted(list(kept.cores), _TREE) if cpus else kept.cores
    return replace(kept, cores=tuple(cores), gpus=tuple(gpus) if request.gpus_per_rank != 0 else ())


def _resorted(cores: list[Core], levels: Sequence[_Level]) -> list[Core]:
    """After a restriction, hwloc orders the objects of each level by their lowest CPU left."""
    cores = sorted(cores, key=lambda core: core.cpus)
    if not levels:
        return cores
    return flat(_resorted(inside, levels[1:]) for inside in grouped(cores, levels[0]).values())


def _place(index: NodeIndex, request: Request, settings: Settings, ranks: int) -> list[Share]:
    node = index.node
    smt = request.smt or settings.smt
    whole = max(len(core.cpus) for core in node.cores + node.off_limits)
    if smt > whole:
        raise RankpinError(f"smt:{smt} cannot be met: these cores allow 0 to {whole}")
    gpus = index.in_tree_order(node.gpus)
    near = {gpu: gpu.cpus & node.cpus for gpu in gpus}
    domains = list(grouped(node.cores, lambda core: core.numa).values())
    # hwloc hides a NUMA node whose memory cannot be used, and so mpibind leaves its cores idle.
    memories = [node.numa_node(cores[0].numa) for cores in domains]
    seen = [memory.allowed and memory.kind != "none" for memory in memories]
    domains = list(itertools.compress(domains, seen)) or domains
    if len(node.cores) == 1:  # mpibind then takes each hardware thread for a core
        domains = [[replace(node.cores[0], cpus=(cpu,)) for cpu in node.cores[0].cpus]]

    def owned(cores: list[Core]) -> list[Gpu]:
        cpus = frozenset(_cpus(cores))
        return [gpu for gpu in gpus if near[gpu] <= cpus]

    if not settings.on:
        cpus = _cpus(list(node.cores))
        return [Share(tuple(sorted(cpus)), tuple(gpus), len(cpus))] * ranks
    if settings.greedy and ranks < len(domains):
        return [
            Share(
                tuple(sorted(cpus := _cpus(flat(held)))),
                tuple(dict.fromkeys(flat(map(owned, held)))),
                request.threads_per_rank or len(cpus),
            )
            for held in in_blocks(domains, ranks)
        ]
    weights = [sum(not near[gpu].isdisjoint(_cpus(d)) for gpu in gpus) for d in domains]
    if not settings.gpu or not any(weights):  # mpibind divides by zero in the second case
        weights = [len(_cpus(domain)) for domain in domains]
    shares = []
    depth = len(domains[0][0].cpus)  # mpibind takes every core to be like the first
    for domain, count in zip(domains, _largest_remainders(ranks, weights), strict=True):
        if count:
            supply = len(_cpus(domain)) if smt >= depth else len(domain) * max(1, smt)
            threads = request.threads_per_rank or max(1, supply // count)
            cpus_of = _in_domain(domain, count, threads, smt, depth)
            shares += [
                Share(tuple(sorted(cpus)), tuple(own), threads)
                for cpus, own in zip(cpus_of, in_blocks(owned(domain), count), strict=True)
            ]
    return shares


def _cpus(cores: list[Core]) -> list[int]:
    return flat(core.cpus for core in cores)


def _largest_remainders(count: int, weights: list[int]) -> list[int]:
    total = sum(weights)
    shares = [count * weight // total for weight in weights]
    by_remainder = sorted(range(len(weights)), key=lambda i: -(count * weights[i] % total))
    for position in by_remainder[: count - sum(shares)]:
        shares[position] += 1
    return shares


def _in_domain(
    cores: list[Core], ranks: int, threads: int, smt: int, depth: int
) -> list[list[int]]:
    slots = _slots(cores, ranks * threads, smt, depth)
    if len(slots) >= ranks:
        return [flat(held) for held in in_blocks(slots, ranks)]
    counts = map(len, in_blocks(range(ranks), len(slots)))
    return flat(in_blocks(slot, count) for slot, count in zip(slots, counts, strict=True))


def _slots(cores: list[Core], workers: int, smt: int, depth: int) -> list[list[int]]:
    """One for each object of the first level that has enough for all workers."""
    for level in () if smt else _LEVELS:
        objects = grouped(cores, level)
        if None not in objects and len(objects) >= workers:
            return [[min(_cpus(inside))] for inside in objects.values()]
    each = smt or min(depth, -(-workers // len(cores)))
    return [list(core.cpus[:each]) for core in cores]
