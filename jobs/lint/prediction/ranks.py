"""Each process that a launch starts on one node, with its CPUs, memory, GPUs and threads."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rankpin.common.errors import RankpinError
from rankpin.common.getopt import count
from rankpin.jobs.config.settings import load_config
from rankpin.jobs.exec.arguments import ExecArgs
from rankpin.jobs.exec.scan import scan
from rankpin.jobs.launchers import rank_lists
from rankpin.jobs.launchers.rank_lists import Ids
from rankpin.jobs.lint.bash.interpreter import Invocation
from rankpin.jobs.lint.bash.variables import UNKNOWN, Variables
from rankpin.jobs.lint.prediction.gpus import filtered, filters_in
from rankpin.jobs.lint.prediction.step import JobStep
from rankpin.jobs.lint.prediction.tasks import MAX_RANKS, LaunchedTask, cpus_of, launched_tasks
from rankpin.jobs.lint.prediction.wrappers import Program, follow
from rankpin.mapper.node import Gpu
from rankpin.mapper.planner.planning import plan
from rankpin.mapper.topology.narrowing import keep_cpus

MEMORY_OPTIONS = ("membind", "preferred", "preferred-many")  # of numactl
_RANK_STEPS = 10  # the work of judging a rank, in that of following a command


@dataclass(frozen=True)
class PredictedRank:
    """A task, or one of the workers that torchrun or the like starts in it. None is unknown."""

    index: int
    task: int
    program: Program
    cpus: Ids | None = None
    named: bool = False  # the script chose these very CPUs, not a domain or a count
    rebound: bool = False  # after the launcher, so that no launcher flag can move it
    memory: Ids | None = None
    gpu_choice: str | None = None  # the variables or option that pick its GPUs
    gpus: tuple[Gpu, ...] | None = None  # those that it sees, or the one that LOCAL_RANK names
    threads: int | None = None
    workers: int | None = 1  # of its task


def predict(step: JobStep) -> list[PredictedRank]:
    """Nothing if the number of ranks is unknown. A list of CPUs is taken to have one for each."""
    size = step.ranks or len(step.cpu_list[1] or ())
    if not 0 < size <= MAX_RANKS:
        return []
    context = step.call.shell.context
    context.spend(10 * _RANK_STEPS)
    ranks: list[PredictedRank] = []
    for task in launched_tasks(step, size):
        for program, workers in _processes(step, task):
            context.spend(_RANK_STEPS + len(task.cpus or ()) // 10)
            rank = PredictedRank(len(ranks), task.index, program, task.cpus, step.names_cpus)
            rank = replace(rank, memory=task.memory, threads=program.threads, workers=workers)
            ranks.append(_with_gpus(step, task, _rebound(step, rank)))
    if len(ranks) > MAX_RANKS:
        return []
    return _planned(step, ranks) if all(rank.program.exec_arguments for rank in ranks) else ranks


def _processes(step: JobStep, task: LaunchedTask) -> Iterator[tuple[Program, int | None]]:
    """The task's program, or each of its workers, with their number."""
    program = follow(Invocation(step.program, task.environment, step.call.shell, True))
    if not (launcher := program.launcher):
        yield program, 1
        return
    gpus = _visible(step, task, program)
    workers = launcher.workers(len(gpus) if gpus else step.gpus_per_task, step.job.nodes)
    if not workers or workers > MAX_RANKS:
        yield program, None
        return
    for worker in range(workers):
        environment = Variables(program.environment)
        environment.export("LOCAL_RANK", UNKNOWN if launcher.picks_gpus else str(worker))
        environment.export("LOCAL_WORLD_SIZE", str(workers))
        # rankpin exec knows torchrun's one thread for a default, and overrides it.
        is_unset = not environment.value("OMP_NUM_THREADS") and not program.exec_arguments
        if is_unset and workers > 1 and launcher.limits_threads:
            environment.export("OMP_NUM_THREADS", "1")
        inner = replace(program, argv=launcher.program, environment=environment)
        if "no-python" in launcher.options:
            call = Invocation(launcher.program, environment, step.call.shell, True)
            inner = follow(call, program.rebinding)
        if launcher.binds_workers:
            inner = replace(inner, opaque=launcher.name, moved=True)
        yield replace(inner, launcher=launcher, binder=program.binder), workers


def _rebound(step: JobStep, rank: PredictedRank) -> PredictedRank:
    node = step.machine.node
    for option in rank.program.rebinding:
        read = rank_lists.mask if option.name == "mask" else rank_lists.ids
        members = read(option.value)
        if option.name in ("physcpubind", "cpu-list", "mask"):
            relative = option.value.startswith(("+", "!"))
            rank = replace(rank, cpus=None if relative else members, named=True, rebound=True)
        elif option.name == "cpunodebind":
            cpus = cpus_of(node, members) if node and members else None
            rank = replace(rank, cpus=cpus, named=False, rebound=True)
        elif option.name in MEMORY_OPTIONS:
            rank = replace(rank, memory=members)
        elif option.name in ("interleave", "l", "localalloc"):
            rank = replace(rank, memory=None)
    # A script turns the launcher's binding off where its wrapper binds.
    if rank.program.moved or (rank.program.opaque and "none" in step.binding):
        return replace(rank, cpus=None, memory=None, rebound=True)
    return replace(rank, memory=None) if rank.program.opaque else rank


def _visible(step: JobStep, task: LaunchedTask, program: Program) -> tuple[Gpu, ...] | None:
    node, filters = step.machine.node, filters_in(program.environment)
    if program.opaque or not node or not node.gpus or UNKNOWN in "".join(filters.values()):
        return None
    if not filters:
        return task.gpus
    # The script's variables replace Slurm's, so only cgroups keep a GPU from the rank.
    if step.machine.slurm.confines_gpus is False:
        reachable: Sequence[Gpu] | None = node.gpus
    elif step.confines_ranks:
        reachable = task.gpus
    else:
        reachable = step.gpus
    hierarchy = program.environment.value("ZE_FLAT_DEVICE_HIERARCHY")
    return None if reachable is None else filtered(node, reachable, filters, hierarchy)


def _with_gpus(step: JobStep, task: LaunchedTask, rank: PredictedRank) -> PredictedRank:
    environment = rank.program.environment
    filters = filters_in(environment)
    choice = " ".join(f"{name}={value}" for name, value in filters.items()) or task.gpu_choice
    gpus = _visible(step, task, rank.program)
    # By PyTorch's convention, a process that sees several GPUs opens the one of LOCAL_RANK.
    local_rank = environment.value("LOCAL_RANK")
    if local_rank and gpus and len(gpus) > 1:
        # Whether srun really overwrites an order that the script exported differs between sites.
        reordered = step.is_srun and not filters and filters_in(step.call.environment)
        if local_rank.isdecimal() and len(local_rank) < 9 and not reordered:
            gpus = (gpus[int(local_rank) % len(gpus)],)
        else:
            gpus = None
    return replace(rank, gpu_choice=choice, gpus=gpus)


def _planned(step: JobStep, ranks: list[PredictedRank]) -> list[PredictedRank]:
    """`rankpin exec` undoes the launcher's binding, and plans for all that the step holds."""
    words, held = ranks[0].program.exec_arguments, step.allocation
    alike = all(rank.program.exec_arguments == words for rank in ranks)
    if held and alike and not step.picks_gpus and not filters_in(ranks[0].program.environment):
        with contextlib.suppress(RankpinError):
            arguments = ExecArgs.from_flags(*scan(words), load_config())
            if arguments and not arguments.topology:
                node = replace(keep_cpus(held.node, held.cpus), gpus=held.gpus)
                places = plan(node, replace(arguments.request, ranks=len(ranks))).ranks
                return [
                    replace(
                        rank,
                        cpus=frozenset(place.cpus),
                        gpus=tuple(
                            g for g in node.gpus if g.index in {p.index for p in place.gpus}
                        ),
                        threads=rank.threads or count(place.env.get("OMP_NUM_THREADS")),
                    )
                    for rank, place in zip(ranks, places, strict=True)
                ]
    return [replace(rank, cpus=None, gpus=None) for rank in ranks]
