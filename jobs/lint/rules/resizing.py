"""Edits that change how many CPUs a step and its tasks get."""

from rankpin.jobs.lint.bash.sources import Edit
from rankpin.jobs.lint.prediction.command_line import span_of
from rankpin.jobs.lint.prediction.step import JobStep


def with_cpus_per_task(step: JobStep, cpus: int) -> list[Edit]:
    """On srun, and in the header too if the job would otherwise hold too few."""
    option, job = f"--cpus-per-task={cpus}", step.job
    edits = step.with_flag("cpus-per-task", option) if step.is_srun else []
    if step.is_srun and not edits:
        return []
    held = (job.tasks_per_node or 1) * (job.cpus_per_task or 1)
    if not job.may_share_nodes or held >= cpus * (step.ranks or 1):
        return edits
    each = -(-cpus * (step.ranks or 1) // (job.tasks_per_node or 1))
    in_header = step.header.with_option("cpus-per-task", f"--cpus-per-task={each}")
    return edits + in_header if in_header else []


def filling_the_node(step: JobStep) -> list[Edit]:
    """In a job of whole nodes: a step that holds every core, so that its masks may name any."""
    node, tasks = step.machine.node, step.ranks or 1
    if node and step.cpus_per_rank and len(node.cores) % tasks == 0:
        return with_cpus_per_task(step, step.cpus_on_node // tasks)
    return whole_step(step)


def whole_step(step: JobStep) -> list[Edit]:
    """Edits that leave the step all that its job has."""
    flag, directive = step.flags.get("cpus-per-task"), step.header.settings.get("cpus-per-task")
    variables = ("SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK")
    inherited = [name for name in variables if step.call.environment.value(name)]
    srun = span_of(step.call.argv[:1], step.call.shell.variables)
    spans = [setting.span for setting in (flag, *step.exactness) if setting]
    if not all(spans) or (inherited and not srun):
        return []
    edits = [Edit(span, "") for span in spans if span]
    if directive and directive.span and "_CPUS_PER_TASK" not in step.header.script:
        return [*edits, Edit(directive.span, "")]
    if inherited and srun:  # the script needs the variables, so only srun goes without
        unset = "".join(f"-u {name} " for name in (*inherited, "SLURM_TRES_PER_TASK"))
        edits.append(Edit(range(srun.start, srun.start), f"env {unset}"))
    return edits
