"""Where a launch puts the ranks of one node: their CPUs, memory, GPUs and threads."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rankpin.common.errors import RankpinError
from rankpin.common.getopt import count
from rankpin.jobs.launchers import rank_lists
from rankpin.jobs.launchers.rank_lists import Ids
from rankpin.jobs.lint.bash.interpreter import Invocation
from rankpin.jobs.lint.bash.variables import UNKNOWN, Variables
from rankpin.jobs.lint.prediction.step import JobStep
from rankpin.jobs.lint.prediction.wrappers import Program, follow
from rankpin.mapper.node import Gpu, Node
from rankpin.mapper.topology.narrowing import narrow
from rankpin.mapper.variables import GPU_FILTERS

MAX_RANKS = 1024  # on one node
_RANK_STEPS = 10  # the work of judging a rank, in that of following a command

_NOT_UNDER_SRUN = ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID")
GPU_VARIABLES = tuple(dict.fromkeys(itertools.chain(*GPU_FILTERS.values())))
MEMORY_OPTIONS = ("membind", "preferred", "preferred-many")  # of numactl
_CPU_LISTS = ("mask_cpu", "map_cpu", "list", "user")


@dataclass(frozen=True)
class PredictedRank:
    """One local rank. None is unknown, or left to the launcher or the program."""

    index: int
    program: Program
    cpus: Ids | None = None
    named: bool = False  # the script chose these very CPUs, not a domain or a count
    rebound: bool = False  # after the launcher, so that no launcher flag can move it
    memory: Ids | None = None
    gpu_choice: str | None = None  # as the script words it
    gpus: tuple[Gpu, ...] | None = None


def names_cpus(step: JobStep) -> bool:
    return step.cpu_list[0] in _CPU_LISTS


def predict(step: JobStep) -> list[PredictedRank]:
    """Nothing if the number of ranks is unknown. A list of CPUs is taken to have one for each."""
    size = step.ranks or len(step.cpu_list[1] or ())
    if not 0 < size <= MAX_RANKS:
        return []
    step.call.shell.context.spend(10 * _RANK_STEPS)
    cpus, named = _launcher_cpus(step, size), names_cpus(step)
    memory = step.dialect.rank_list(step.value("mem-bind"))[1]
    ranks = []
    for index in range(size):
        step.call.shell.context.spend(_RANK_STEPS + len(_entry(cpus, index) or ()) // 10)
        call = Invocation(step.program, _environment(step, index, size), step.call.shell, True)
        rank = PredictedRank(
            index, follow(call), _entry(cpus, index), named, memory=_entry(memory, index)
        )
        ranks.append(_with_gpus(_rebound(rank, step.machine.node), step))
    return ranks


def _entry(entries: Sequence[Ids] | None, index: int) -> Ids | None:
    return entries[index % len(entries)] if entries else None  # short lists wrap


def _environment(step: JobStep, index: int, size: int) -> Variables:
    environment = Variables(step.call.environment)
    for name in step.rank_variables:
        environment.export(name, str(index))
    for launcher in step.launchers:
        environment.export(launcher.env.world_rank, str(step.first_rank + index))
        for name in (launcher.env.size, *(launcher.dialect or step.dialect).size_variables):
            environment.export(name, str(size))
    if step.is_srun:
        environment.export("SLURM_NODEID", str(step.first_rank // size))
        for name in _NOT_UNDER_SRUN:
            environment.unset(name)
        for name in GPU_VARIABLES:  # srun overwrites them
            environment.pop(name, None)
        if step.cpus_per_rank:
            environment.export("SLURM_CPUS_PER_TASK", str(step.cpus_per_rank))
    for setting in step.variables:
        name, joined, value = setting.partition("=")
        if joined:
            environment.export(name, value)
    return environment


def _launcher_cpus(step: JobStep, size: int) -> Sequence[Ids] | None:
    kind, entries = step.cpu_list
    node, each = step.machine.node, step.cpus_per_rank
    if kind in _CPU_LISTS:
        return entries
    if not node or step.hides_options:
        return None
    if kind:
        return [_cpus_of(node, domains) for domains in entries] if entries else None
    if not step.is_srun:
        return step.dialect.bind(step.options, node, size)
    binding = set(step.binding.split(",")) - {"", "v", "verbose", "q", "quiet"}
    filled = each is not None and size * each == step.cpus_on_node
    return _slurm_layout(step, node, size) if filled and binding <= {"cores", "threads"} else None


def _slurm_layout(step: JobStep, node: Node, size: int) -> list[Ids] | None:
    """Slurm's own choice, which can be foreseen where ranks fill the node with whole cores."""
    order = f"{step.value('distribution')}:".split(":")[1].partition(",")[0]
    if len(node.cores) % size or step.machine.socket == "unknown":
        return None
    grouped = itertools.groupby(node.cores, key=lambda core: getattr(core, step.machine.socket))
    sockets = [list(node.cores)] if order == "block" else [list(cores) for _, cores in grouped]
    width = len(node.cores) // size
    if order not in ("", "*", "block", "cyclic") or any(len(cores) % width for cores in sockets):
        return None
    shares = [[cores[i : i + width] for i in range(0, len(cores), width)] for cores in sockets]
    return [
        frozenset(cpu for core in share for cpu in core.cpus[: step.threads_per_core])
        for turn in itertools.zip_longest(*shares)
        for share in filter(None, turn)
    ]


def _cpus_of(node: Node, domains: Ids) -> Ids:
    return frozenset(cpu for core in node.cores if core.numa in domains for cpu in core.cpus)


def _rebound(rank: PredictedRank, node: Node | None) -> PredictedRank:
    for option in rank.program.rebinding:
        members = (
            rank_lists.mask(option.value) if option.name == "mask" else rank_lists.ids(option.value)
        )
        if option.name in ("physcpubind", "cpu-list", "mask"):
            relative = option.value.startswith(("+", "!"))
            rank = replace(rank, cpus=None if relative else members, named=True, rebound=True)
        elif option.name == "cpunodebind":
            cpus = _cpus_of(node, members) if node and members else None
            rank = replace(rank, cpus=cpus, named=False, rebound=True)
        elif option.name in MEMORY_OPTIONS:
            rank = replace(rank, memory=members)
        elif option.name in ("interleave", "l", "localalloc"):
            rank = replace(rank, memory=None)
    return replace(rank, cpus=None, memory=None) if rank.program.opaque else rank


def _with_gpus(rank: PredictedRank, step: JobStep) -> PredictedRank:
    node, environment = step.machine.node, rank.program.environment
    chosen = dict(_filters(environment))
    bound = _entry(
        step.dialect.rank_list(step.value("gpu-bind") or step.value("tres-bind"))[1], rank.index
    )
    if bound and not chosen:
        gpus = tuple(gpu for gpu in node.gpus if gpu.index in bound) if node else None
        return replace(rank, gpu_choice=f"--gpu-bind entry {min(bound)}", gpus=gpus)
    wording = " ".join(f"{name}={value}" for name, value in chosen.items())
    if not chosen or not node or not node.gpus or UNKNOWN in wording or bound:
        return replace(rank, gpu_choice=wording or None)
    if not all(chosen.values()):
        return replace(rank, gpu_choice=wording, gpus=())
    if hierarchy := environment.value("ZE_FLAT_DEVICE_HIERARCHY"):
        chosen["ZE_FLAT_DEVICE_HIERARCHY"] = hierarchy
    try:
        return replace(rank, gpu_choice=wording, gpus=narrow(node, environ=chosen).gpus)
    except RankpinError:
        return replace(rank, gpu_choice=wording, gpus=())


def _filters(environment: Variables) -> Iterator[tuple[str, str]]:
    """An empty one is meant to hide the GPUs, unless it was meant to hold a rank."""
    for name in GPU_VARIABLES:
        value = environment.value(name)
        origin = environment[name].origin if value == "" else None
        if value or (origin and "RANK" in origin.text):
            yield name, value or ""


def threads_of(rank: PredictedRank) -> int | None:
    """The outermost level, if OMP_NUM_THREADS lists several."""
    return count(
        (rank.program.environment.value("OMP_NUM_THREADS") or "").partition(",")[0].strip()
    )
