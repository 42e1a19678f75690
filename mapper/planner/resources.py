"""Rule 1, as the request narrows it: the part of a node that the planner may use."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import replace

from rankpin.common.errors import RankpinError
from rankpin.common.formatting import numbered
from rankpin.common.grouping import flat, grouped
from rankpin.common.idlist import format_ids
from rankpin.mapper.node import Core, Node
from rankpin.mapper.request import Request, flag
from rankpin.mapper.topology.intel import as_cards, as_tiles
from rankpin.mapper.topology.narrowing import keep_cpus


def usable(node: Node, request: Request) -> Node:
    node = with_gpus(node, request)
    if request.reserve_per_l3 and all(core.l3 is None for core in node.cores):
        node = node.noting("this node shows no L3, so --reserve-per-l3 acts on each package")
    node = _reserve(node, "reserve_per_l3", request.reserve_per_l3, lambda c: (c.package, c.l3))
    node = _reserve(node, "reserve_per_domain", request.reserve_per_domain, lambda c: c.numa)
    if request.cpus is not None:
        node = keep_cpus(node, _among("--cpus", "CPU", request.cpus, node.core_of, node.cpus))
    if request.numa is not None:
        node = _in_numa_nodes(node, request.numa)
    if request.gpu_local:
        if not node.gpus:
            raise RankpinError("--gpu-local needs a GPU, and there is none to use; drop it")
        domains = {d for gpu in node.gpus for d in node.domains_of(gpu.cpus or node.cpus)}
        node = _keep_cores(node, "--gpu-local", [c for c in node.cores if c.numa in domains])
    return node


def with_gpus(node: Node, request: Request) -> Node:
    """The GPUs as the request counts and selects them."""
    gpus = node.gpus
    if request.intel_gpus != "auto":
        gpus = as_tiles(gpus) if request.intel_gpus == "tiles" else as_cards(gpus)
    if request.gpus is not None:
        indexes = {gpu.index for gpu in gpus}
        chosen = _among("--gpus", "GPU", request.gpus, indexes, indexes)
        gpus = tuple(gpu for gpu in gpus if gpu.index in chosen)
    return replace(node, gpus=gpus)


def _among(
    option: str, noun: str, asked: Collection[int], known: Collection[int], free: Collection[int]
) -> set[int]:
    """A list may take in what is off limits, as `0-63` does, but not what is absent."""
    absent = [number for number in asked if number not in known]
    chosen = {number for number in asked if number in free}
    if absent or not chosen:
        choices = f"choose from {format_ids(free)}" if free else "there is none, so drop it"
        raise RankpinError(f"{option}: {numbered(noun, absent or asked)} cannot be used; {choices}")
    return chosen


def _in_numa_nodes(node: Node, asked: tuple[int, ...]) -> Node:
    indexes = {numa.index for numa in node.numa}
    chosen = _among("--numa", "NUMA node", asked, indexes, indexes)
    cpus = frozenset().union(*(node.numa_node(index).cpus for index in chosen))
    # The HBM of a chosen domain is part of it.
    chosen |= {numa.index for numa in node.numa if numa.kind == "hbm" and numa.cpus <= cpus}
    numa = tuple(replace(n, allowed=n.allowed and n.index in chosen) for n in node.numa)
    cores = [core for core in node.cores if core.cpus[0] in cpus]
    return _keep_cores(replace(node, numa=numa), f"--numa {format_ids(asked)}", cores)


def _reserve(node: Node, option: str, count: int, key: Callable[[Core], Hashable]) -> Node:
    if not count:
        return node
    groups = grouped(node.cores, key).values()
    if count >= (most := max(map(len, groups))):
        raise RankpinError(f"{flag(option)} {count} leaves no core; at most {most - 1} would fit")
    return _keep_cores(node, flag(option), flat(group[count:] for group in groups))


def _keep_cores(node: Node, option: str, cores: list[Core]) -> Node:
    if not cores:
        domains = numbered("NUMA node", node.domains_of(node.cpus))
        raise RankpinError(f"{option} leaves no core: the usable ones are in {domains}")
    return keep_cpus(node, {cpu for core in cores for cpu in core.cpus})
