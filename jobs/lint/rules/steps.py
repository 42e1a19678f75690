"""Mistakes in what a step asks of Slurm, and in how many threads it starts there."""

from collections.abc import Iterator, Sequence

from rankpin.common.formatting import counted
from rankpin.jobs.lint.bash.variables import UNKNOWN
from rankpin.jobs.lint.findings import Edit, Gap, Mistake
from rankpin.jobs.lint.launch import Launch
from rankpin.jobs.lint.placing import Placed, cpu_list, names_cpus, threads_of
from rankpin.jobs.lint.rules.cpus import summary
from rankpin.jobs.lint.spelling import span_of
from rankpin.jobs.slurm.options import count


def check_step(launch: Launch, ranks: Sequence[Placed]) -> Iterator[Mistake | Gap]:
    if launch.is_srun and cpu_list(launch)[0]:
        yield from _check_whole_nodes(launch)
        yield from _check_step_size(launch, ranks)
    elif launch.is_srun and not launch.hides_options:
        yield from _check_cpus_per_task(launch)


def _check_whole_nodes(launch: Launch) -> Iterator[Mistake | Gap]:
    if launch.has_whole_nodes:
        return
    if not launch.header.settings:
        yield Gap(launch.position, "whether the job has whole nodes, which masks need")
        return
    partial = launch.header.settings.get("exclusive")
    edit = launch.header.adding("--exclusive")
    yield Mistake(
        "shared-node",
        launch.position,
        "a list of CPUs needs whole nodes, but the job may be given any part of a shared one",
        [Edit(partial.span, "--exclusive") if partial and partial.span else edit],
    )


def _check_step_size(launch: Launch, ranks: Sequence[Placed]) -> Iterator[Mistake | Gap]:
    """With -c or --exact, Slurm picks the step's CPUs, and refuses masks that name any other."""
    each = launch.cpus_per_rank or int(bool(launch.exactness))
    if not each or not ranks or not names_cpus(launch):
        return
    if not launch.target.node:
        yield Gap(launch.position, f"whether a step of {each} CPUs a task holds the listed CPUs")
    elif each * len(ranks) < launch.cpus_on_node:
        old = launch.call.environment.value("SRUN_CPUS_PER_TASK")
        only_new = not (old or launch.exactness or "cpus-per-task" in launch.flags)
        cause = f"-c {each}" if launch.cpus_per_rank else f"--{launch.exactness[0].name} on srun"
        yield Mistake(
            "small-step",
            launch.position,
            f"{'from Slurm 23.11, ' * only_new}{cause} shrinks the step to {each * len(ranks)}"
            f" of {launch.cpus_on_node} CPUs, and srun fails if the list names others",
            _whole_step(launch),
        )


def _whole_step(launch: Launch) -> list[Edit]:
    flag, directive = launch.flags.get("cpus-per-task"), launch.header.settings.get("cpus-per-task")
    variables = ("SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK")
    inherited = [name for name in variables if launch.call.environment.value(name)]
    srun = span_of(launch.call.argv[:1], launch.call.shell.variables)
    spans = [setting.span for setting in (flag, *launch.exactness) if setting]
    if not all(spans) or (inherited and not srun):
        return []
    edits = [Edit(span, "") for span in spans if span]
    if directive and directive.span and "_CPUS_PER_TASK" not in launch.header.script:
        return [*edits, Edit(directive.span, "")]
    if inherited and srun:  # the script needs the variables, so only srun goes without
        unset = "".join(f"-u {name} " for name in (*inherited, "SLURM_TRES_PER_TASK"))
        edits.append(Edit(range(srun.start, srun.start), f"env {unset}"))
    return edits


def _check_cpus_per_task(launch: Launch) -> Iterator[Mistake | Gap]:
    """srun reads SRUN_CPUS_PER_TASK in Slurm 22.05 and 23.02, and SLURM_CPUS_PER_TASK later."""
    environment = launch.call.environment
    old, new = (environment.value(f"{p}_CPUS_PER_TASK") or "1" for p in ("SRUN", "SLURM"))
    if "cpus-per-task" in launch.flags or old == new or not (count(old) and count(new)):
        return
    binding = launch.value("cpu-bind")
    packages = {core.package for core in launch.target.node.cores} if launch.target.node else ()
    # Unbound ranks have the whole node; left alone, Slurm gives as many ranks as sockets one each.
    filling = (launch.ranks or 0) * max(int(old), int(new)) == launch.cpus_on_node
    by_socket = not binding and launch.ranks == len(packages) and filling
    if UNKNOWN in binding or (launch.has_whole_nodes and ("none" in binding or by_socket)):
        return
    meant = new if new != "1" else old
    trap = f"srun takes -c as {old} on Slurm 22.05 and 23.02, but as {new} from 23.11"
    if launch.target.recent_slurm and meant == new:
        yield Gap(launch.position, f"Slurm's version, taken to be recent at this site: {trap}")
    else:
        edits = launch.with_flag("cpus-per-task", f"--cpus-per-task={meant}")
        yield Mistake("cpus-per-task", launch.position, f"{trap}; say it on srun", edits)


def check_threads(launch: Launch, ranks: Sequence[Placed]) -> Iterator[Mistake | Gap]:
    if any(UNKNOWN in (r.process.environment.value("OMP_NUM_THREADS") or "") for r in ranks):
        yield Gap(launch.position, "the value of OMP_NUM_THREADS")
    room = {rank.index: _room(launch, rank, len(ranks)) for rank in ranks}
    faults = {
        rank.index: f"starts {threads} threads on {counted(cpus, 'CPU')}"
        for rank in ranks
        if (threads := threads_of(rank)) and (cpus := room[rank.index]) and threads > cpus
    }
    if faults:
        fewest = min(room[index] or 1 for index in faults)
        edits = _more_cpus(launch, ranks) or _fewer_threads(launch, ranks[min(faults)], fewest)
        yield Mistake("threads", launch.position, summary(faults), edits)


def _room(launch: Launch, rank: Placed, size: int) -> int | None:
    """The most CPUs that `rank` can have to itself."""
    node, binding = launch.target.node, launch.value("cpu-bind") or launch.value("bind-to")
    share = max(1, launch.cpus_on_node // size) if node else None
    if rank.process.is_rankpin:  # it undoes the launcher's binding, but keeps the user's threads
        return share if launch.has_whole_nodes else launch.cpus_per_rank or share
    if rank.cpus:
        return len(rank.cpus & node.cpus if node and rank.named else rank.cpus)
    undecided = launch.hides_options or UNKNOWN in binding + launch.value("cpus-per-task")
    if undecided or rank.rebound or rank.process.opaque or cpu_list(launch)[0]:
        return None
    whole = launch.has_whole_nodes or not launch.header.settings
    if launch.cpus_per_rank and not (whole and "none" in binding):
        return launch.cpus_per_rank
    if not launch.is_srun and "core" not in binding:
        return share
    if launch.is_srun and not launch.header.settings:
        return share  # -c may be on sbatch's command line
    if "core" in binding:
        return len(node.cores[0].cpus[: launch.threads_per_core]) if node else None
    return share if whole and "thread" not in binding and not launch.exactness else 1


def _more_cpus(launch: Launch, ranks: Sequence[Placed]) -> list[Edit]:
    """Where the script forgot -c altogether and the threads would fit."""
    wanted = max(threads_of(rank) or 1 for rank in ranks)
    forgot = launch.is_srun and not launch.cpus_per_rank and not ranks[0].cpus
    if not forgot or 0 < launch.cpus_on_node < wanted * len(ranks):
        return []
    option = f"--cpus-per-task={wanted}"
    edits = launch.with_flag("cpus-per-task", option)
    return edits + [launch.header.adding(option)] * bool(edits and not launch.has_whole_nodes)


def _fewer_threads(launch: Launch, rank: Placed, threads: int) -> list[Edit]:
    setting = f"OMP_NUM_THREADS={threads}"
    if origin := rank.process.environment["OMP_NUM_THREADS"].origin:
        return [Edit(origin.span, setting)]
    inherited = launch.call.environment.value("OMP_NUM_THREADS") == str(threads_of(rank))
    given = any(text.startswith("OMP_NUM_THREADS=") for text in launch.variables)
    return launch.before_program(f"env {setting}") if inherited or given else []
