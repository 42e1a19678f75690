"""Where a launch puts the ranks of one node: their CPUs, memory, GPUs and threads."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rankpin.common.errors import RankpinError
from rankpin.jobs.lint import lists
from rankpin.jobs.lint.bash.interpreter import Invocation
from rankpin.jobs.lint.bash.variables import UNKNOWN, Variables
from rankpin.jobs.lint.launch import MPI_LOCAL_RANKS, Launch
from rankpin.jobs.lint.lists import Ids
from rankpin.jobs.lint.process import Process, follow
from rankpin.jobs.slurm.options import count
from rankpin.mapper.node import Gpu, Node
from rankpin.mapper.topology.narrowing import narrow
from rankpin.mapper.variables import GPU_FILTERS

MAX_RANKS = 1024  # on one node
_RANK_STEPS = 10  # the work of judging a rank, in that of following a command

_MPI_WORLD_RANKS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PALS_RANKID")
_NOT_UNDER_SRUN = ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "MPI_LOCALRANKID")
_MPI_SIZES = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "PALS_LOCAL_SIZE", "PMI_LOCAL_SIZE")
GPU_VARIABLES = tuple(dict.fromkeys(itertools.chain(*GPU_FILTERS.values())))
MEMORY_OPTIONS = ("membind", "preferred", "preferred-many")  # of numactl
_CPU_LISTS = ("mask_cpu", "map_cpu", "list", "user")


@dataclass(frozen=True)
class Placed:
    """One local rank. None is unknown, or left to the launcher or the program."""

    index: int
    process: Process
    cpus: Ids | None = None
    named: bool = False  # the script chose these very CPUs, not a domain or a count
    rebound: bool = False  # after the launcher, so that no launcher flag can move it
    memory: Ids | None = None
    gpu_choice: str | None = None  # as the script words it
    gpus: tuple[Gpu, ...] | None = None


def cpu_list(launch: Launch) -> tuple[str, list[Ids] | None]:
    return lists.per_rank(launch.value("cpu-bind") or launch.value("bind-to"))


def names_cpus(launch: Launch) -> bool:
    return cpu_list(launch)[0] in _CPU_LISTS


def place(launch: Launch) -> list[Placed]:
    """Nothing if the number of ranks is unknown. A list of CPUs is taken to have one for each."""
    size = launch.ranks or len(cpu_list(launch)[1] or ())
    if not 0 < size <= MAX_RANKS:
        return []
    launch.call.shell.world.spend(10 * _RANK_STEPS)
    cpus, named = _launcher_cpus(launch, size), names_cpus(launch)
    memory = lists.per_rank(launch.value("mem-bind"))[1]
    ranks = []
    for index in range(size):
        launch.call.shell.world.spend(_RANK_STEPS + len(_entry(cpus, index) or ()) // 10)
        call = Invocation(
            launch.program, _environment(launch, index, size), launch.call.shell, True
        )
        rank = Placed(index, follow(call), _entry(cpus, index), named, memory=_entry(memory, index))
        ranks.append(_with_gpus(_rebound(rank, launch.target.node), launch))
    return ranks


def _entry(entries: Sequence[Ids] | None, index: int) -> Ids | None:
    return entries[index % len(entries)] if entries else None  # short lists wrap


def _environment(launch: Launch, index: int, size: int) -> Variables:
    environment = Variables(launch.call.environment)
    for name in ("SLURM_LOCALID",) if launch.is_srun else MPI_LOCAL_RANKS:
        environment.export(name, str(index))
    for name in ("SLURM_PROCID",) if launch.is_srun else _MPI_WORLD_RANKS:
        environment.export(name, str(launch.first_rank + index))
    for name in _MPI_SIZES:
        environment.export(name, str(size))
    if launch.is_srun:
        environment.export("SLURM_NODEID", str(launch.first_rank // size))
        for name in (*_NOT_UNDER_SRUN, *_MPI_SIZES):
            environment.unset(name)
        for name in GPU_VARIABLES:  # srun overwrites them
            environment.pop(name, None)
        if launch.cpus_per_rank:
            environment.export("SLURM_CPUS_PER_TASK", str(launch.cpus_per_rank))
    for setting in launch.variables:
        name, joined, value = setting.partition("=")
        if joined:
            environment.export(name, value)
    return environment


def _launcher_cpus(launch: Launch, size: int) -> Sequence[Ids] | None:
    kind, entries = cpu_list(launch)
    node, each = launch.target.node, launch.cpus_per_rank
    if kind in _CPU_LISTS:
        return entries
    if not node or launch.hides_options:
        return None
    if kind:
        return [_cpus_of(node, domains) for domains in entries] if entries else None
    binding = set(launch.value("cpu-bind").split(",")) - {"", "v", "verbose", "q", "quiet"}
    if not launch.is_srun:
        if binding != {"depth"} or not each or each * size > len(node.core_of):
            return None
        return [frozenset(range(index * each, (index + 1) * each)) for index in range(size)]
    filled = each is not None and size * each == launch.cpus_on_node
    return _dealt(launch, node, size) if filled and binding <= {"cores", "threads"} else None


def _dealt(launch: Launch, node: Node, size: int) -> list[Ids] | None:
    """Slurm's own choice, which can be foreseen where ranks fill the node with whole cores."""
    order = f"{launch.value('distribution')}:".split(":")[1].partition(",")[0]
    if len(node.cores) % size or launch.target.socket == "unknown":
        return None
    grouped = itertools.groupby(node.cores, key=lambda core: getattr(core, launch.target.socket))
    sockets = [list(node.cores)] if order == "block" else [list(cores) for _, cores in grouped]
    width = len(node.cores) // size
    if order not in ("", "*", "block", "cyclic") or any(len(cores) % width for cores in sockets):
        return None
    shares = [[cores[i : i + width] for i in range(0, len(cores), width)] for cores in sockets]
    return [
        frozenset(cpu for core in share for cpu in core.cpus[: launch.threads_per_core])
        for turn in itertools.zip_longest(*shares)
        for share in filter(None, turn)
    ]


def _cpus_of(node: Node, domains: Ids) -> Ids:
    return frozenset(cpu for core in node.cores if core.numa in domains for cpu in core.cpus)


def _rebound(rank: Placed, node: Node | None) -> Placed:
    for option in rank.process.rebinding:
        members = lists.mask(option.value) if option.name == "mask" else lists.ids(option.value)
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
    return replace(rank, cpus=None, memory=None) if rank.process.opaque else rank


def _with_gpus(rank: Placed, launch: Launch) -> Placed:
    node, environment = launch.target.node, rank.process.environment
    chosen = dict(_filters(environment))
    bound = _entry(
        lists.per_rank(launch.value("gpu-bind") or launch.value("tres-bind"))[1], rank.index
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


def threads_of(rank: Placed) -> int | None:
    """The outermost level, if OMP_NUM_THREADS lists several."""
    return count(
        (rank.process.environment.value("OMP_NUM_THREADS") or "").partition(",")[0].strip()
    )
