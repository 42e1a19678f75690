"""What the launchers' exports of a plan share. Each export says what it had to leave out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from rankpin.common.idlist import format_ids
from rankpin.common.shell import shell_words
from rankpin.mapper.node import Node
from rankpin.mapper.placement import Memory, Plan, Rank
from rankpin.mapper.variables import GPU_FILTERS

CpuSets = Sequence[Iterable[int]]

_NUMACTL_POLICIES = {"preferred": "--preferred", "bind": "--membind", "interleave": "--interleave"}


@dataclass(frozen=True)
class Export:
    text: str
    notes: tuple[str, ...] = ()


Exporter = Callable[[Plan, Node, int], Export]  # from a plan, its node, and the number of nodes


def mask_list(sets: CpuSets) -> str:
    return ",".join(hex(sum(1 << member for member in members)) for members in sets)


def colon_list(sets: CpuSets) -> str:
    return ":".join(map(format_ids, sets))


def hydra_list(sets: CpuSets) -> str:
    return ",".join("+".join(map(str, sorted(members))) for members in sets)


def numactl_memory_flags(memory: Memory) -> list[str]:
    if memory.policy not in _NUMACTL_POLICIES:
        return []
    many = "-many" if memory.policy == "preferred" and len(memory.nodes) > 1 else ""
    return [f"{_NUMACTL_POLICIES[memory.policy]}{many}={format_ids(memory.nodes)}"]


def numactl_lines(plan: Plan, node: Node, nodes: int) -> Export:
    return Export("".join(shell_words(_numactl_prefix(rank)) + "\n" for rank in plan.ranks))


def _numactl_prefix(rank: Rank) -> Iterator[str]:
    yield "env"
    for name in rank.unset:
        yield from ("-u", name)
    yield from (f"{name}={value}" for name, value in rank.env.items())
    yield from ("numactl", "--all", f"--physcpubind={format_ids(rank.cpus)}")
    yield from numactl_memory_flags(rank.memory)


def cpu_sets(plan: Plan) -> CpuSets:
    return [rank.cpus for rank in plan.ranks]


def first_touch_suffices(plan: Plan, node: Node) -> bool:
    """Whether, with no policy at all, pages land on the planned nodes."""
    return all(
        rank.memory.policy not in _NUMACTL_POLICIES
        or (rank.memory.policy == "preferred" and rank.memory.nodes == node.domains_of(rank.cpus))
        for rank in plan.ranks
    )


def omissions(plan: Plan, has_memory: bool) -> Iterator[str]:
    complete = "`--format numactl` and `rankpin script --native`"
    if not has_memory:
        yield f"this format cannot carry the plan's memory policy, but {complete} do"
    for name in dict.fromkeys(names[0] for names in GPU_FILTERS.values()):
        if values := [rank.env[name] for rank in plan.ranks if rank.env.get(name)]:
            yield f"each local rank must still set {name}, to these in turn: {' '.join(values)}"
    yield f"this format carries no GPU, NIC or thread variables, but {complete} do"
