"""Mistakes in what a step asks of Slurm."""

from collections.abc import Iterator, Sequence

from rankpin.common.getopt import count
from rankpin.jobs.lint.bash.sources import Edit
from rankpin.jobs.lint.bash.variables import UNKNOWN
from rankpin.jobs.lint.prediction.ranks import PredictedRank
from rankpin.jobs.lint.prediction.step import JobStep
from rankpin.jobs.lint.rules.resizing import whole_step, with_cpus_per_task
from rankpin.jobs.lint.rules.verdicts import Advice, Mistake, Unevaluated, Verdict


def check_list(step: JobStep, ranks: Sequence[PredictedRank]) -> Iterator[Verdict]:
    """Whether the step is sure to hold what srun's list names."""
    if step.is_srun and step.cpu_list[0]:
        yield from _check_whole_nodes(step)
        yield from _check_step_size(step, len({rank.task for rank in ranks}))


def check_cpu_count(step: JobStep, ranks: Sequence[PredictedRank]) -> Iterator[Verdict]:
    """Whether srun gets the -c that the script means, or any."""
    unknown = step.hides_options or UNKNOWN in step.binding
    if not step.is_srun or unknown or step.cpu_list[0] or "cpus-per-task" in step.flags:
        return
    if "none" in step.binding and step.job.has_whole_nodes:
        return
    # srun reads the first of these in Slurm 22.05 and 23.02, and the second in all others.
    old, new = (step.call.environment.value(f"{p}_CPUS_PER_TASK") for p in ("SRUN", "SLURM"))
    if not old and not new:
        yield from _check_one_cpu(step, ranks)
    old, new = old or "1", new or "1"
    meant = count(new if new != "1" else old)
    if old == new or not meant or not (count(old) and count(new)):
        return
    edits = step.with_flag("cpus-per-task", f"--cpus-per-task={meant}")
    trap = f"srun takes -c as {old} on Slurm 22.05 and 23.02, but as {new} from 23.11"
    if not step.machine.slurm.version:
        yield Advice("cpus-per-task", step.position, f"{trap}; say it on srun", edits)
    elif step.cpus_per_rank != meant and not _fills_anyway(step, ranks, meant):
        yield Mistake("cpus-per-task", step.position, f"{trap}; say it on srun", edits)


def _fills_anyway(step: JobStep, ranks: Sequence[PredictedRank], cpus: int) -> bool:
    """Whether tasks that are meant to fill the node get their shares without -c, as sockets."""
    masks = {rank.cpus for rank in ranks}
    if len(masks) != step.ranks or len(masks) * cpus != step.cpus_on_node:
        return False
    return all(mask and len(mask) >= cpus for mask in masks)


def _check_one_cpu(step: JobStep, ranks: Sequence[PredictedRank]) -> Iterator[Advice]:
    job, held = step.job, step.job.allocation
    if not step.asks_for_gpus or step.cpus_per_rank or step.value("cpus-per-gpu") or not ranks:
        return
    if job.machine.slurm.cpus_per_gpu or any(r.rebound or r.program.exec_arguments for r in ranks):
        return
    tasks, cpus = step.ranks or 1, ranks[0].cpus
    if job.may_share_nodes or (cpus and held and cpus <= set(held.node.core_of[min(cpus)].cpus)):
        effect = "one CPU to feed its GPU"
    elif tasks > 1 and not step.binding and all(rank.cpus == cpus for rank in ranks):
        effect = "no cores of its own, and only one CPU where nodes are shared"
    else:
        return
    edits: list[Edit] = []
    if held and held.node.gpus:
        gpus = job.gpus_per_node or len(held.node.gpus)
        cores = len(held.node.cores) * min(gpus, len(held.node.gpus)) // len(held.node.gpus)
        edits = with_cpus_per_task(step, max(1, cores // tasks) * step.cpus_per_core)
    yield Advice("one-cpu", step.position, f"no -c was asked for, so a task has {effect}", edits)


def _check_whole_nodes(step: JobStep) -> Iterator[Verdict]:
    if not step.job.is_described:
        yield Unevaluated(step.position, "whether the job has whole nodes, which masks need")
    elif not step.job.has_whole_nodes:
        message = "a list of CPUs needs whole nodes, but the job may get any part of a shared one"
        edits = step.header.with_option("exclusive", "--exclusive")
        mistake = Mistake("shared-node", step.position, message, edits)
        machine, options = step.machine, step.job.options
        by_site = machine.slurm.whole_nodes is not None and options.keys() & {"partition", "qos"}
        # With =user or =mcs the job asks to share, but a partition that never does overrules it.
        asks_to_share = "exclusive" in options and "partition" not in options
        known = by_site or machine.partition or asks_to_share
        yield mistake if known else mistake.unless("the partition gives whole nodes")


def _check_step_size(step: JobStep, tasks: int) -> Iterator[Verdict]:
    """With -c or --exact, Slurm picks the step's CPUs, and refuses masks that name any other."""
    each = step.cpus_per_rank or (1 if step.exactness else 0)
    held, listed = step.allocation, (step.cpu_list[1] or [])[:tasks]
    if not each or not tasks or not step.names_cpus:
        return
    if not step.machine.node:
        yield Unevaluated(step.position, f"whether a step of {each} CPUs a task holds the list")
    elif held and each * tasks < step.cpus_on_node:
        usable = step.machine.node.cpus.intersection(cpu for cpus in listed for cpu in cpus)
        if listed and usable <= held.cpus and step.job.has_whole_nodes:
            return
        cause = f"-c {each}" if step.cpus_per_rank else f"--{step.exactness[0].name} on srun"
        yield Mistake(
            "small-step",
            step.position,
            f"{cause} shrinks the step to {each * tasks} of {step.cpus_on_node} CPUs,"
            " and srun fails if the list names others",
            whole_step(step),
        )
