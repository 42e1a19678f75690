"""A plan in the words of other tools. Each export says what it had to leave out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from rankpin.common.errors import RankpinError, unknown
from rankpin.common.idlist import format_ids
from rankpin.jobs.slurm.batch import shell_words
from rankpin.mapper.node import Node
from rankpin.mapper.placement import Memory, Plan, Rank
from rankpin.mapper.variables import GPU_FILTERS

CpuSets = Sequence[Iterable[int]]

_NUMACTL_POLICIES = {"preferred": "--preferred", "bind": "--membind", "interleave": "--interleave"}


@dataclass(frozen=True)
class Export:
    text: str
    notes: tuple[str, ...] = ()


def export(name: str, plan: Plan, node: Node, nodes: int = 1) -> Export:
    """`plan`, which was made for `node`, repeated on each of `nodes` nodes."""
    if name not in FORMATS:
        raise RankpinError(unknown("format", name, FORMATS))
    return FORMATS[name](plan, node, nodes)


def mask_list(sets: CpuSets) -> str:
    return ",".join(hex(sum(1 << member for member in members)) for members in sets)


def colon_list(sets: CpuSets) -> str:
    return ":".join(map(format_ids, sets))


def hydra_list(sets: CpuSets) -> str:
    return ",".join("+".join(map(str, sorted(members))) for members in sets)


def srun_memory_flags(plan: Plan, node: Node) -> list[str] | None:
    """srun's flag for the plan's memory, if it needs one; None if srun has no word for it."""
    memories = [rank.memory for rank in plan.ranks]
    if all(memory.policy == "preferred" and len(memory.nodes) == 1 for memory in memories):
        return [f"--mem-bind=prefer,map_mem:{','.join(str(m.nodes[0]) for m in memories)}"]
    if all(memory.policy == "bind" for memory in memories):
        return [f"--mem-bind=mask_mem:{mask_list([memory.nodes for memory in memories])}"]
    return [] if _first_touch_will_do(plan, node) else None


def numactl_memory_flags(memory: Memory) -> list[str]:
    if memory.policy not in _NUMACTL_POLICIES:
        return []
    many = "-many" if memory.policy == "preferred" and len(memory.nodes) > 1 else ""
    return [f"{_NUMACTL_POLICIES[memory.policy]}{many}={format_ids(memory.nodes)}"]


def _srun(plan: Plan, node: Node, nodes: int) -> Export:
    memory = srun_memory_flags(plan, node)
    flags = [f"--nodes={nodes}", f"--ntasks-per-node={len(plan.ranks)}"]
    flags += [f"--cpu-bind=mask_cpu:{mask_list(_cpus(plan))}", *(memory or [])]
    caveat = "masks need whole nodes: use #SBATCH --exclusive, and -c nowhere"
    return Export(" ".join(flags) + "\n", (caveat, *_left_out(plan, memory is not None)))


def _rankfile(plan: Plan, node: Node, nodes: int) -> Export:
    # Open MPI numbers the cores that it can see in hwloc's order, whatever the kernel calls them.
    slot = {cpu: index for index, core in enumerate(node.cores) for cpu in core.cpus}
    slots = [format_ids(slot[cpu] for cpu in rank.cpus) for rank in plan.ranks]
    # A relative host is an error outside an allocation.
    hosts = ["localhost"] if nodes == 1 else [f"+n{index}" for index in range(nodes)]
    lines = [
        f"rank {index * len(slots) + local}={host} slot={cores}\n"
        for index, host in enumerate(hosts)
        for local, cores in enumerate(slots)
    ]
    notes = list(_left_out(plan, _first_touch_will_do(plan, node)))
    if nodes > 1:
        notes.append("+n0, +n1, ... are the hosts of the allocation, or of mpirun's --hostfile")
    if node.off_limits:
        notes.append(
            f"slots count the {len(node.cores)} usable cores only, as Open MPI does where a"
            " cgroup hides the others; confirm with --report-bindings"
        )
    return Export("".join(lines), tuple(notes))


def _pals(plan: Plan, node: Node, nodes: int) -> Export:
    count = len(plan.ranks)
    text = f"-n {count * nodes} --ppn {count} --cpu-bind=list:{colon_list(_cpus(plan))}"
    if strict := all(rank.memory.policy == "bind" for rank in plan.ranks):
        text += f" --mem-bind=list:{colon_list([rank.memory.nodes for rank in plan.ranks])}"
    return Export(text + "\n", tuple(_left_out(plan, strict or _first_touch_will_do(plan, node))))


def _hydra(plan: Plan, node: Node, nodes: int) -> Export:
    count = len(plan.ranks)
    text = f"-n {count * nodes} -ppn {count} -bind-to user:{hydra_list(_cpus(plan))}\n"
    return Export(text, tuple(_left_out(plan, _first_touch_will_do(plan, node))))


def _numactl(plan: Plan, node: Node, nodes: int) -> Export:
    return Export("".join(shell_words(_numactl_prefix(rank)) + "\n" for rank in plan.ranks))


FORMATS: dict[str, Callable[[Plan, Node, int], Export]] = {
    "srun": _srun,
    "rankfile": _rankfile,
    "pals": _pals,
    "hydra": _hydra,
    "numactl": _numactl,
}


def _numactl_prefix(rank: Rank) -> Iterator[str]:
    yield "env"
    for name in rank.unset:
        yield from ("-u", name)
    yield from (f"{name}={value}" for name, value in rank.env.items())
    yield from ("numactl", "--all", f"--physcpubind={format_ids(rank.cpus)}")
    yield from numactl_memory_flags(rank.memory)


def _cpus(plan: Plan) -> CpuSets:
    return [rank.cpus for rank in plan.ranks]


def _first_touch_will_do(plan: Plan, node: Node) -> bool:
    """Whether, with no policy at all, pages land on the planned nodes."""
    return all(
        rank.memory.policy not in _NUMACTL_POLICIES
        or (rank.memory.policy == "preferred" and rank.memory.nodes == node.domains_of(rank.cpus))
        for rank in plan.ranks
    )


def _left_out(plan: Plan, has_memory: bool) -> Iterator[str]:
    complete = "`--format numactl` and `rankpin script --native`"
    if not has_memory:
        yield f"this format cannot carry the plan's memory policy, but {complete} do"
    for name in dict.fromkeys(names[0] for names in GPU_FILTERS.values()):
        if values := [rank.env[name] for rank in plan.ranks if rank.env.get(name)]:
            yield f"each local rank must still set {name}, to these in turn: {' '.join(values)}"
    yield f"this format carries no GPU, NIC or thread variables, but {complete} do"
