"""The mistake of starting more threads than there are CPUs for them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rankpin.common.formatting import counted, numbered
from rankpin.common.grouping import grouped
from rankpin.jobs.lint.bash.sources import Edit
from rankpin.jobs.lint.bash.variables import UNKNOWN
from rankpin.jobs.lint.prediction.command_line import span_of
from rankpin.jobs.lint.prediction.ranks import PredictedRank
from rankpin.jobs.lint.prediction.step import JobStep
from rankpin.jobs.lint.rules.rebinding import better_cpus, rebinding
from rankpin.jobs.lint.rules.resizing import with_cpus_per_task
from rankpin.jobs.lint.rules.verdicts import Mistake, Unevaluated, Verdict, summary


def check_threads(step: JobStep, ranks: Sequence[PredictedRank]) -> Iterator[Verdict]:
    if any(UNKNOWN in (r.program.environment.value("OMP_NUM_THREADS") or "") for r in ranks):
        yield Unevaluated(step.position, "the value of OMP_NUM_THREADS")
    # Ranks with one mask share it. A mask that a list repeats is the `overlap` rule's.
    groups = grouped(ranks, lambda rank: rank.task if rank.named or not rank.cpus else rank.cpus)
    crowded = [
        (group, cpus)
        for group in groups.values()
        if (cpus := _cpu_limit(step, group[0])) and _threads(group) > max(cpus, _tasks(group))
    ]
    if not crowded:
        return
    culprit = crowded[0][0][0]
    each = min(max(1, cpus // _tasks(group)) for group, cpus in crowded)
    edits = _correction(step, ranks, culprit, each)
    mistake = Mistake("threads", step.position, _message(crowded), edits)
    if _may_get_more(step, culprit):
        yield mistake.unless("the site gives more than was asked for")
    elif not step.machine.node and not step.is_srun and _fits_two_a_core(step, culprit):
        yield mistake.unless("each core has two hardware threads")
    else:
        yield mistake


def _message(crowded: Sequence[tuple[Sequence[PredictedRank], int]]) -> str:
    group, cpus = crowded[0]
    if len(group) > 1:
        who = numbered("rank", (rank.index for rank in group))
        threads = counted(group[0].threads or 1, "thread")
        return f"local {who} start {len(group)} × {threads} on {counted(cpus, 'CPU')}"
    faults = {
        group[0].index: f"starts {_threads(group)} threads on {counted(cpus, 'CPU')}"
        for group, cpus in crowded
    }
    return summary(faults)


def _may_get_more(step: JobStep, rank: PredictedRank) -> bool:
    """A site may give a job whole nodes, or without -c, CPUs for each of its GPUs."""
    job = step.job
    if not job.may_share_nodes or step.machine.slurm.whole_nodes is not None:
        return False
    if job.allocation and step.cpus_per_core < job.allocation.cpus_per_core and not rank.named:
        # The job's -c counted hardware threads, and the step's counts cores.
        return _task_threads(rank) <= (step.cpus_per_rank or 0)
    if job.cpus_per_task or step.cpus_per_rank:
        return False
    # On a given node, a script that sets its threads is held to asking for their CPUs.
    return not step.machine.node or (rank.threads or 1) == 1


def _fits_two_a_core(step: JobStep, rank: PredictedRank) -> bool:
    """An MPI's launcher counts cores, where srun counts hardware threads."""
    return _task_threads(rank) <= 2 * (step.cpus_per_rank or 0)


def _task_threads(rank: PredictedRank) -> int:
    return (rank.threads or 1) * (rank.workers or 1)


def _threads(ranks: Sequence[PredictedRank]) -> int:
    return sum(rank.threads or 1 for rank in ranks)


def _tasks(ranks: Sequence[PredictedRank]) -> int:
    return len({rank.task for rank in ranks})


def _cpu_limit(step: JobStep, rank: PredictedRank) -> int | None:
    """The CPUs in its mask, or where that is unknown, the most that its task can count on."""
    node, job = step.machine.node, step.job
    if rank.cpus:
        return len(rank.cpus & node.cpus if node and rank.named else rank.cpus)
    if step.hides_options or step.unknown_options or rank.rebound or step.cpu_list[0]:
        return None
    if step.cpus_per_rank and (job.may_share_nodes or "none" not in step.binding):
        return step.cpus_per_rank
    if job.may_share_nodes and "cpus-per-gpu" in job.options:
        return None
    if job.may_share_nodes and step.ranks:
        return max(1, (job.tasks_per_node or 1) * (job.cpus_per_task or 1) // step.ranks)
    return max(1, len(node.cpus) // step.ranks) if node and step.ranks else None


def _correction(
    step: JobStep, ranks: Sequence[PredictedRank], culprit: PredictedRank, cpus: int
) -> list[Edit]:
    """More CPUs for each task while there are idle ones, and only then fewer threads."""
    workers = culprit.workers or 1
    wanted = max(rank.threads or 1 for rank in ranks) * workers
    if culprit.named or culprit.rebound or step.cpu_list[0]:
        edits, more = _wider_lists(step, ranks, wanted)
    else:
        edits, more = _wider_tasks(step, ranks, wanted)
    if edits and more > cpus and not culprit.program.exec_arguments:
        cpus = more
    else:
        edits = []
    if wanted <= cpus:
        return edits
    fewer = _fewer_threads(step, culprit, cpus // workers) if cpus >= workers else []
    return edits + fewer if fewer else []


def _wider_lists(
    step: JobStep, ranks: Sequence[PredictedRank], wanted: int
) -> tuple[list[Edit], int]:
    node = step.machine.node
    if not node or len(ranks) > _tasks(ranks):
        return [], 0
    masks = better_cpus(node, ranks, cpus=wanted, threads_per_core=step.cpus_per_core)
    if not masks:
        return [], 0
    moved = [replace(rank, cpus=mask) for rank, mask in zip(ranks, masks, strict=True)]
    return rebinding(step, node, moved), min(map(len, masks))


def _wider_tasks(
    step: JobStep, ranks: Sequence[PredictedRank], wanted: int
) -> tuple[list[Edit], int]:
    job, node, tasks = step.job, step.machine.node, _tasks(ranks)
    # A job that names its CPUs meant to pay for no more, unless its workers alone outnumber them.
    asked = (job.tasks_per_node or 1) * (job.cpus_per_task or 1) // tasks
    said = job.cpus_per_task or step.cpus_per_rank
    may_grow = not job.may_share_nodes or not said or asked < (ranks[0].workers or 1)
    if step.is_srun or not step.launchers:
        most = len(node.cores) // tasks * step.cpus_per_core if node else wanted
        if not may_grow or (not node and not job.may_share_nodes):
            most = asked
        return with_cpus_per_task(step, min(wanted, most)), min(wanted, most)
    if not job.allocation or not ranks[0].cpus:
        return [], 0
    cores = min(wanted, len(job.allocation.cores) // tasks)
    flags, cpus = step.dialect.width_flags(step.options, job.allocation.node, cores)
    return [edit for name, text in flags.items() for edit in step.with_flag(name, text)], cpus


def _fewer_threads(step: JobStep, rank: PredictedRank, threads: int) -> list[Edit]:
    if (own := rank.program.thread_flag) and own.count and own.index:
        value = rank.program.argv[own.index]
        stem = value.text.rstrip("0123456789")  # as in +p8
        teams = own.count // int(value.text.removeprefix(stem))
        span = span_of([value], step.call.shell.variables)
        return [Edit(span, f"{stem}{threads // teams}")] if span and threads >= teams else []
    setting = f"OMP_NUM_THREADS={threads}"
    variable = rank.program.environment.get("OMP_NUM_THREADS")
    if variable and variable.origin:
        prefix = variable.origin.text.partition("OMP_NUM_THREADS")[0]  # a container's
        return [Edit(variable.origin.span, prefix + setting)]
    inherited = step.call.environment.value("OMP_NUM_THREADS") == str(rank.threads)
    given = any(text.startswith("OMP_NUM_THREADS=") for text in step.line.variables)
    return step.before_program(f"env {setting}") if inherited or given else []
