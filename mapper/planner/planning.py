"""Node + Request -> Plan."""

import functools
from collections.abc import Iterator, Sequence
from typing import Unpack

from rankpin.mapper.node import Node
from rankpin.mapper.placement import GpuId, Memory, Plan, Rank
from rankpin.mapper.planner.compromises import compromises, dead_nics
from rankpin.mapper.planner.environment import gpu_variables, thread_variables
from rankpin.mapper.planner.groups import place_groups
from rankpin.mapper.planner.memory import memory_for
from rankpin.mapper.planner.network import Network
from rankpin.mapper.planner.node_index import NodeIndex, Share
from rankpin.mapper.planner.policy import Policy, policy_for
from rankpin.mapper.request import PlanOptions, Request


def plan(node: Node, request: Request | None = None, **options: Unpack[PlanOptions]) -> Plan:
    """Place one node's ranks. `options` are fields of Request, and override those of `request`.

    >>> plan(node, ranks=8, cores_per_rank=6, memory="bind")
    """
    request = request or Request()
    if options:
        given = {"ranks": request.ranks, "groups": request.groups, **request.to_options()}
        request = Request.from_options({**given, **options})
    policy = policy_for(request)
    index, shares = place(node, policy)
    network = Network(index.node, () if policy.request.nic == "none" else index.node.nics)
    ranks = tuple(_ranks(index, shares, policy, network, vendors={gpu.vendor for gpu in node.gpus}))
    notes = [*index.node.notes, *policy.notes(index), *compromises(index, shares, policy)]
    return Plan(ranks, (*notes, *network.notes, *dead_nics(node, ranks)))


def place(node: Node, policy: Policy) -> tuple[NodeIndex, list[Share]]:
    """The usable part of the node, and each rank's CPUs and GPUs in rank order."""
    if policy.request.groups:
        return place_groups(node, policy.request)
    index = NodeIndex(policy.usable(node))
    return index, policy.place(index, policy.request.ranks or _default_ranks(index, policy.request))


def _default_ranks(index: NodeIndex, request: Request) -> int:
    gpus = len(index.node.gpus)
    if gpus and request.gpus_per_rank != 0:
        return max(1, gpus // (request.gpus_per_rank or 1))
    if each := request.cores_per_rank:
        within_packages = sum(len(cores) // each for cores in index.packages.values())
        return within_packages or max(1, len(index.cores) // each)
    return len(index.domains)


def _ranks(
    index: NodeIndex, shares: Sequence[Share], policy: Policy, network: Network, vendors: set[str]
) -> Iterator[Rank]:
    node, request = index.node, policy.request
    nics = network.choose(shares)
    nic_variables = network.variables(nics)

    @functools.cache
    def memory(domains: tuple[int, ...], wanted: str) -> Memory:
        return memory_for(node, domains, wanted)

    for number, share in enumerate(shares):
        own = request.of_rank(number)
        env, unset = gpu_variables(node.gpus if own.all_gpus_visible else share.gpus, vendors)
        rank = Rank(
            rank=number,
            cpus=share.cpus,
            threads=share.threads,
            memory=memory(tuple(policy.memory_domains(index, share)), own.memory),
            gpus=tuple(GpuId(gpu.index, gpu.pci, gpu.uuid) for gpu in share.gpus),
            nics=tuple(nic.name for nic in nics[number]),
            env=env | thread_variables(share.threads, own) | nic_variables[number],
            unset=tuple(unset),
        )
        yield policy.finish(rank)
