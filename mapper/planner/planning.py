"""Node + Request -> Plan."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from rankpin.mapper.mpibind_settings import parse_settings
from rankpin.mapper.node import VENDORS, Gpu, Node
from rankpin.mapper.placement import GpuId, Memory, Plan, Rank
from rankpin.mapper.planner.assign_gpus import deal_gpus
from rankpin.mapper.planner.compromises import compromises, dead_nics
from rankpin.mapper.planner.default import place
from rankpin.mapper.planner.environment import gpu_variables, thread_variables
from rankpin.mapper.planner.layout import Layout, Share
from rankpin.mapper.planner.memory import memory_for
from rankpin.mapper.planner.mpibind import place_like_mpibind, restricted
from rankpin.mapper.planner.network import Network
from rankpin.mapper.planner.remote import place_remotely, remote_domain
from rankpin.mapper.planner.resources import usable
from rankpin.mapper.request import Request


def plan(node: Node, request: Request | None = None, **options: object) -> Plan:
    """Place one node's ranks. `options` are fields of Request, and override those of `request`.

    >>> plan(node, ranks=8, cores_per_rank=6, memory="bind")
    """
    request = request or Request()
    if options:
        request = Request.from_options({"ranks": request.ranks, **request.to_options(), **options})
    layout, shares = decide(node, request)
    vendors = {gpu.vendor for gpu in node.gpus}
    ranks = _ranks(layout, shares, request, vendors)
    notes = (*layout.node.notes, *compromises(layout, shares, request), *dead_nics(node, ranks))
    return Plan(tuple(ranks), notes)


def decide(node: Node, request: Request) -> tuple[Layout, list[Share]]:
    """The usable part of the node, and each rank's CPUs and GPUs in rank order."""
    like_mpibind = request.policy == "mpibind"
    layout = Layout(restricted(node, request) if like_mpibind else usable(node, request))
    ranks = request.ranks or _default_ranks(layout, request)
    if like_mpibind:
        return layout, place_like_mpibind(layout, request, ranks)
    hands = deal_gpus(layout, request, ranks)
    shares = (place_remotely if request.policy == "remote" else place)(layout, hands, request)
    if request.all_gpus_visible and any(hands):
        return layout, shares  # already in the order of their devices

    def by_cpu(share: Share) -> tuple[int, tuple[int, ...]]:
        return min(layout.position[cpu] for cpu in share.cpus), share.cpus

    shares = [replace(share, gpus=tuple(sorted(share.gpus, key=_by_gpu))) for share in shares]
    shares.sort(key=by_cpu)
    if request.order == "gpu":
        shares.sort(key=lambda share: [_by_gpu(gpu) for gpu in share.gpus])
    return layout, shares


def _by_gpu(gpu: Gpu) -> tuple[int, int, int]:
    return VENDORS.index(gpu.vendor), gpu.index, gpu.part or 0


def _default_ranks(layout: Layout, request: Request) -> int:
    gpus = len(layout.node.gpus)
    if gpus and request.gpus_per_rank != 0:
        return max(1, gpus // (request.gpus_per_rank or 1))
    if each := request.cores_per_rank:
        within_packages = sum(len(cores) // each for cores in layout.packages.values())
        return within_packages or max(1, len(layout.cores) // each)
    return len(layout.domains)


def _ranks(
    layout: Layout, shares: Sequence[Share], request: Request, vendors: set[str]
) -> list[Rank]:
    node = layout.node
    like_mpibind = request.policy == "mpibind"  # which chooses neither memory nor NICs
    wanted = "none" if like_mpibind and request.memory == "auto" else request.memory
    network = Network(node, () if like_mpibind or request.nic == "none" else node.nics)
    nics = network.choose(shares)
    silent = like_mpibind and not parse_settings(request.mpibind or "").on

    @functools.cache
    def memory(domains: tuple[int, ...]) -> Memory:
        return memory_for(node, domains, wanted)

    ranks = []
    for index, (share, nic_variables) in enumerate(
        zip(shares, network.variables(nics), strict=True)
    ):
        shown = node.gpus if request.all_gpus_visible else share.gpus
        env, unset = gpu_variables(shown, vendors)
        env |= thread_variables(share.threads, request) | nic_variables
        remote = request.policy == "remote"
        domains = remote_domain(layout, share) if remote else node.domains_of(share.cpus)
        ranks.append(
            Rank(
                rank=index,
                cpus=share.cpus,
                threads=share.threads,
                memory=memory(tuple(domains)),
                gpus=tuple(GpuId(gpu.index, gpu.pci, gpu.uuid) for gpu in share.gpus),
                nics=tuple(nic.name for nic in nics[index]),
                env={} if silent else env,
                unset=() if silent else tuple(unset),
            )
        )
    return ranks
