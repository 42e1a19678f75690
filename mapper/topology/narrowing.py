"""A node cut down to what one job was given."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from rankpin.common.errors import RankpinError
from rankpin.common.idlist import format_ids
from rankpin.mapper.node import Core, Node
from rankpin.mapper.topology.visibility import visible


def narrow(
    node: Node,
    *,
    cpus: Iterable[int] | None = None,
    mems: Collection[int] | None = None,
    environ: Mapping[str, str] | None = None,
) -> Node:
    """Keep these CPUs, these NUMA nodes' memory, and the GPUs that `environ` leaves visible."""
    if cpus is not None:
        given = set(cpus)
        if given.isdisjoint(node.cpus):
            raise RankpinError(
                f"this job has CPUs {format_ids(given)}, but the node's usable ones are"
                f" {format_ids(node.cpus)}; give the topology of the node that it runs on"
            )
        node = keep_cpus(node, given)
    if mems is not None:
        numa = (replace(each, allowed=each.allowed and each.index in mems) for each in node.numa)
        node = replace(node, numa=tuple(numa))
    return node if environ is None else visible(node, environ)


def keep_cpus(node: Node, cpus: Collection[int]) -> Node:
    """The others become off limits. A core may end up partly so."""
    kept: list[Core] = []
    lost: list[Core] = []
    for core in node.cores:
        ours = tuple(cpu for cpu in core.cpus if cpu in cpus)
        if ours == core.cpus:
            kept.append(core)
        elif not ours:
            lost.append(core)
        else:
            kept.append(replace(core, cpus=ours))
            lost.append(replace(core, cpus=tuple(cpu for cpu in core.cpus if cpu not in cpus)))
    return replace(node, cores=tuple(kept), off_limits=node.off_limits + tuple(lost))
