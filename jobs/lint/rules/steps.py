"""Mistakes in what a step asks of Slurm, and in how many threads it starts there."""

from collections.abc import Iterator, Sequence

from rankpin.common.formatting import counted
from rankpin.common.getopt import count
from rankpin.jobs.lint.bash.sources import Edit
from rankpin.jobs.lint.bash.variables import UNKNOWN
from rankpin.jobs.lint.prediction.ranks import PredictedRank, names_cpus, threads_of
from rankpin.jobs.lint.prediction.step import JobStep, span_of
from rankpin.jobs.lint.rules.verdicts import Mistake, Unevaluated, Verdict, summary


def check_step(step: JobStep, ranks: Sequence[PredictedRank]) -> Iterator[Verdict]:
    if step.is_srun and step.cpu_list[0]:
        yield from _check_whole_nodes(step)
        yield from _check_step_size(step, ranks)
    elif step.is_srun and not step.hides_options:
        yield from _check_cpus_per_task(step)


def _check_whole_nodes(step: JobStep) -> Iterator[Verdict]:
    if step.has_whole_nodes:
        return
    if not step.header.settings:
        yield Unevaluated(step.position, "whether the job has whole nodes, which masks need")
        return
    partial = step.header.settings.get("exclusive")
    edit = step.header.adding("--exclusive")
    yield Mistake(
        "shared-node",
        step.position,
        "a list of CPUs needs whole nodes, but the job may be given any part of a shared one",
        [Edit(partial.span, "--exclusive") if partial and partial.span else edit],
    )


def _check_step_size(step: JobStep, ranks: Sequence[PredictedRank]) -> Iterator[Verdict]:
    """With -c or --exact, Slurm picks the step's CPUs, and refuses masks that name any other."""
    each = step.cpus_per_rank or (1 if step.exactness else 0)
    if not each or not ranks or not names_cpus(step):
        return
    if not step.machine.node:
        yield Unevaluated(
            step.position, f"whether a step of {each} CPUs a task holds the listed CPUs"
        )
    elif each * len(ranks) < step.cpus_on_node:
        old = step.call.environment.value("SRUN_CPUS_PER_TASK")
        always = old or step.exactness or "cpus-per-task" in step.flags
        when = "" if always else "from Slurm 23.11, "
        cause = f"-c {each}" if step.cpus_per_rank else f"--{step.exactness[0].name} on srun"
        yield Mistake(
            "small-step",
            step.position,
            f"{when}{cause} shrinks the step to {each * len(ranks)}"
            f" of {step.cpus_on_node} CPUs, and srun fails if the list names others",
            _whole_step(step),
        )


def _whole_step(step: JobStep) -> list[Edit]:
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


def _check_cpus_per_task(step: JobStep) -> Iterator[Verdict]:
    """srun reads SRUN_CPUS_PER_TASK in Slurm 22.05 and 23.02, and SLURM_CPUS_PER_TASK later."""
    environment = step.call.environment
    old, new = (environment.value(f"{p}_CPUS_PER_TASK") or "1" for p in ("SRUN", "SLURM"))
    if "cpus-per-task" in step.flags or old == new or not (count(old) and count(new)):
        return
    binding = step.value("cpu-bind")
    packages = {core.package for core in step.machine.node.cores} if step.machine.node else ()
    # Unbound ranks have the whole node; left alone, Slurm gives as many ranks as sockets one each.
    filling = (step.ranks or 0) * max(int(old), int(new)) == step.cpus_on_node
    by_socket = not binding and step.ranks == len(packages) and filling
    if UNKNOWN in binding or (step.has_whole_nodes and ("none" in binding or by_socket)):
        return
    meant = new if new != "1" else old
    trap = f"srun takes -c as {old} on Slurm 22.05 and 23.02, but as {new} from 23.11"
    if step.machine.recent_slurm and meant == new:
        yield Unevaluated(
            step.position, f"Slurm's version, taken to be recent at this site: {trap}"
        )
    else:
        edits = step.with_flag("cpus-per-task", f"--cpus-per-task={meant}")
        yield Mistake("cpus-per-task", step.position, f"{trap}; say it on srun", edits)


def check_threads(step: JobStep, ranks: Sequence[PredictedRank]) -> Iterator[Verdict]:
    if any(UNKNOWN in (r.program.environment.value("OMP_NUM_THREADS") or "") for r in ranks):
        yield Unevaluated(step.position, "the value of OMP_NUM_THREADS")
    limits = {rank.index: _cpu_limit(step, rank, len(ranks)) for rank in ranks}
    faults = {
        rank.index: f"starts {threads} threads on {counted(cpus, 'CPU')}"
        for rank in ranks
        if (threads := threads_of(rank)) and (cpus := limits[rank.index]) and threads > cpus
    }
    if faults:
        fewest = min(limits[index] or 1 for index in faults)
        edits = _more_cpus(step, ranks) or _fewer_threads(step, ranks[min(faults)], fewest)
        yield Mistake("threads", step.position, summary(faults), edits)


def _cpu_limit(step: JobStep, rank: PredictedRank, size: int) -> int | None:
    """The most CPUs that `rank` can have to itself."""
    node, binding = step.machine.node, step.binding
    share = max(1, step.cpus_on_node // size) if node else None
    if rank.program.is_rankpin:  # it undoes the launcher's binding, but keeps the user's threads
        return share if step.has_whole_nodes else step.cpus_per_rank or share
    if rank.cpus:
        return len(rank.cpus & node.cpus if node and rank.named else rank.cpus)
    undecided = step.hides_options or UNKNOWN in binding + step.value("cpus-per-task")
    if undecided or rank.rebound or rank.program.opaque or step.cpu_list[0]:
        return None
    whole = step.has_whole_nodes or not step.header.settings
    if step.cpus_per_rank and not (whole and "none" in binding):
        return step.cpus_per_rank
    if not step.is_srun and "core" not in binding:
        return share
    if step.is_srun and not step.header.settings:
        return share  # -c may be on sbatch's command line
    if "core" in binding:
        return len(node.cores[0].cpus[: step.threads_per_core]) if node else None
    return share if whole and "thread" not in binding and not step.exactness else 1


def _more_cpus(step: JobStep, ranks: Sequence[PredictedRank]) -> list[Edit]:
    """Where the script forgot -c altogether and the threads would fit."""
    wanted = max(threads_of(rank) or 1 for rank in ranks)
    forgot = step.is_srun and not step.cpus_per_rank and not ranks[0].cpus
    if not forgot or 0 < step.cpus_on_node < wanted * len(ranks):
        return []
    option = f"--cpus-per-task={wanted}"
    edits = step.with_flag("cpus-per-task", option)
    if edits and not step.has_whole_nodes:
        edits.append(step.header.adding(option))
    return edits


def _fewer_threads(step: JobStep, rank: PredictedRank, threads: int) -> list[Edit]:
    setting = f"OMP_NUM_THREADS={threads}"
    if origin := rank.program.environment["OMP_NUM_THREADS"].origin:
        return [Edit(origin.span, setting)]
    inherited = step.call.environment.value("OMP_NUM_THREADS") == str(threads_of(rank))
    given = any(text.startswith("OMP_NUM_THREADS=") for text in step.variables)
    return step.before_program(f"env {setting}") if inherited or given else []
