"""Which memory a rank gets, and under what policy."""

from collections.abc import Collection

from rankpin.common.errors import RankpinError
from rankpin.mapper.node import Node, Numa
from rankpin.mapper.placement import Memory


def memory_for(node: Node, domains: Collection[int], wanted: str) -> Memory:
    """For a rank whose cores are in `domains`; `wanted` is a value of `--memory`."""
    if wanted == "none":
        return Memory("none", ())
    if wanted == "hbm":
        candidates = _of_kind(node, "hbm")
        if not candidates:
            raise RankpinError(
                "--memory hbm: this job has no HBM that is a NUMA node of its own; drop the option"
            )
    else:
        candidates = ordinary_memory(node)
    if not candidates:
        return Memory("none", ())
    own = {numa.index for numa in candidates}.intersection(domains)
    nodes = tuple(sorted(own or {_nearest(node, domain, candidates) for domain in domains}))
    if wanted == "auto":  # a preferred policy would pile the pages of several domains on one
        return Memory("preferred" if len(domains) == 1 else "first-touch", nodes)
    return Memory("preferred" if wanted == "hbm" else wanted, nodes)


def ordinary_memory(node: Node) -> list[Numa]:
    """Or, for a job that was given none, its other memory; but never a GPU's."""
    return _of_kind(node, "dram") or _of_kind(node, "hbm") or _of_kind(node, "expansion")


def _of_kind(node: Node, kind: str) -> list[Numa]:
    return [numa for numa in node.numa if numa.kind == kind and numa.allowed]


def _nearest(node: Node, domain: int, candidates: list[Numa]) -> int:
    cpus = node.numa_node(domain).cpus

    def remoteness(numa: Numa) -> tuple[bool, tuple[int, bool], int]:
        distance = node.remoteness([domain], [numa.index])
        return cpus.isdisjoint(numa.cpus), distance, abs(numa.index - domain)

    return min(candidates, key=remoteness).index
