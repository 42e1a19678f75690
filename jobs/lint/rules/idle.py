"""Advice on what a job is given, and pays for, but none of its launches uses."""

from collections.abc import Iterator, Sequence

from rankpin.common.formatting import counted
from rankpin.jobs.lint.prediction.ranks import PredictedRank
from rankpin.jobs.lint.prediction.step import JobStep
from rankpin.jobs.lint.rules.verdicts import Advice

Launches = Sequence[tuple[JobStep, Sequence[PredictedRank]]]


def check_use(launches: Launches) -> Iterator[Advice]:
    """`launches` are all that the job makes, one after another."""
    job, position = launches[0][0].job, launches[0][0].position
    if any(not ranks or step.hides_options for step, ranks in launches):
        return
    launchers = [ranks[0].program.launcher for _, ranks in launches]
    if any(launcher and launcher.reaches_other_nodes for launcher in launchers):
        return
    if not any(step.launchers for step, _ in launches):
        tasks = (job.nodes or 1) * (job.tasks_per_node or 1)
        if (job.nodes or 1) > 1 or (tasks > 1 and not any(launchers)):
            yield Advice(
                "no-launcher",
                position,
                f"the job asks for {counted(tasks, 'task')} on {counted(job.nodes or 1, 'node')},"
                " but without srun this runs once, on the first node, and the rest idles",
                [] if any(launchers) else launches[0][0].before_program("srun"),
            )
        return
    if job.nodes and all(step.nodes for step, _ in launches):
        used = max(step.nodes or 0 for step, _ in launches)
        if used < job.nodes:
            ranks = counted(max(step.total or 0 for step, _ in launches), "rank")
            message = f"{job.nodes - used} of the job's {job.nodes} nodes idle: it starts {ranks}"
            yield Advice("idle-nodes", position, f"{message}, on {counted(used, 'node')}")
    yield from _check_gpus(launches)
    yield from _check_cores(launches)


def _check_gpus(launches: Launches) -> Iterator[Advice]:
    step = launches[0][0]
    held = step.job.gpus_per_node
    if held and all(rank.gpus for _, ranks in launches for rank in ranks):
        used = max(len({g.pci for r in ranks for g in r.gpus or ()}) for _, ranks in launches)
        if used < held:
            message = f"the ranks of a node get {used} of its {held} GPUs, and the others idle"
            yield Advice("idle-gpus", step.position, message)


def _check_cores(launches: Launches) -> Iterator[Advice]:
    """A GPU job that lists its CPUs, or has few for each GPU on purpose, is left alone."""
    step = launches[0][0]
    held, ranks = step.job.allocation, [rank for _, each in launches for rank in each]
    if not held or not step.job.is_described or not all(rank.cpus for rank in ranks):
        return
    if step.asks_for_gpus and any(rank.named for rank in ranks):
        return
    cores = (
        {held.node.core_of.get(cpu) for rank in each for cpu in rank.cpus or ()}
        for _, each in launches
    )
    used = max(map(len, cores))
    if used <= len(held.cores) // 2:
        message = f"the ranks of a node get {used} of the job's {len(held.cores)} cores there"
        yield Advice("idle-cores", step.position, f"{message}, and the others idle")
