"""`rankpin search`."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from rankpin.cli import job_options, report
from rankpin.cli import sweep_views as views
from rankpin.cli.exec import Program
from rankpin.cli.options import NodesFlag, SiteFlag, with_planner_flags
from rankpin.cli.output import JsonFlag, warn
from rankpin.cli.run import LauncherArgFlag, LauncherFlag
from rankpin.common import values
from rankpin.common.errors import RankpinError
from rankpin.common.idlist import parse_ids
from rankpin.common.yamlfile import Value
from rankpin.jobs.config.settings import load_config
from rankpin.jobs.launchers.registry import LAUNCHERS
from rankpin.jobs.report.report import SweepReport
from rankpin.jobs.search.race import Limits
from rankpin.jobs.search.runner import SearchRunner
from rankpin.jobs.search.spec import SearchSpec
from rankpin.jobs.slurm.batch import Job, with_defaults
from rankpin.jobs.slurm.compose import name_after
from rankpin.jobs.sweep.file import command as command_workload
from rankpin.jobs.sweep.file.read import refuse_own_directives, time_limit
from rankpin.jobs.sweep.folder import Folder, read_sweep
from rankpin.jobs.sweep.points import Method, Scalar
from rankpin.jobs.sweep.running import runner
from rankpin.jobs.sweep.running.rank_launcher import RankLauncher
from rankpin.jobs.sweep.user_command import COUNTS, PLACEHOLDER
from rankpin.mapper.request import Request
from rankpin.mapper.topology.loading import load_node


def _flag(panel: str, metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar or None, help=text, rich_help_panel=panel)


def _figure(metavar: str, text: str) -> Any:
    return _flag("The figure", metavar, text)


def _each_run(metavar: str, text: str, *names: str) -> Any:
    return _flag("Each run", metavar, text, *names)


@with_planner_flags
def command(
    request: Request,
    program: Program = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="A value to try for {NAME} in the command, or else for that variable; repeatable.",
        ),
    ] = None,
    nodes: NodesFlag = None,
    ranks_per_node: Annotated[
        list[str] | None,
        typer.Option(
            "--ranks-per-node",
            "--ntasks-per-node",
            metavar="LIST",
            help="Try only these counts, such as 4,8 (default: those that suit the node).",
        ),
    ] = None,
    budget: Annotated[
        str | None, typer.Option(metavar="TIME", help="For all runs together, such as 30m.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", metavar="DIR", help="Where records go (default: results/search-PROGRAM)."
        ),
    ] = None,
    submit: Annotated[bool, typer.Option("--submit", help="Run as a Slurm job.")] = False,
    wait: Annotated[bool, typer.Option(help="Follow the submitted job until it ends.")] = True,
    retry: Annotated[bool, typer.Option("--retry", help="Run failed candidates again.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the candidates and a bound on the cost.")
    ] = False,
    pattern: Annotated[
        str | None, _figure("REGEX", "With one group around the number (default: wall time).")
    ] = None,
    better: Annotated[str | None, _figure("higher|lower", "Which way is faster.")] = None,
    unit: Annotated[str | None, _figure("TEXT", "The figure's unit.")] = None,
    file: Annotated[str | None, _figure("FILE", "Look in this file, not in the output.")] = None,
    require: Annotated[str | None, _figure("REGEX", "Must appear for a run to count.")] = None,
    fresh_directory: Annotated[
        bool, _each_run("", "Start in a directory of its own.", "--fresh-directory")
    ] = False,
    inputs: Annotated[
        list[str] | None,
        _each_run("[NAME=]PATH", "Link this into a fresh directory; repeatable.", "--input"),
    ] = None,
    setup: Annotated[str | None, _each_run("COMMAND", "Run this first, untimed.")] = None,
    timeout: Annotated[str | None, _each_run("TIME", "Its limit (default 10m).")] = None,
    cutoff: Annotated[
        str, _each_run("FACTOR", "Stop it at this many times the leader's time, or none.")
    ] = f"{Limits.cutoff:g}",
    gpus_per_node: job_options.GpusFlag = None,
    account: job_options.AccountFlag = None,
    partition: job_options.PartitionFlag = None,
    time: job_options.TimeFlag = None,
    directive: job_options.DirectiveFlag = None,
    module: job_options.ModuleFlag = None,
    spack_env: job_options.SpackFlag = None,
    topology: job_options.ComputeNodeFlag = None,
    site: SiteFlag = None,
    launcher: LauncherFlag = None,
    launcher_arg: LauncherArgFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Find the ranks, threads and placement with which PROGRAM runs fastest.

    Example: rankpin search --pattern 'Performance: +(\\S+)' --better higher -- gmx_mpi mdrun
    """
    if not program:
        raise RankpinError("name the program to search, as in `rankpin search -- ./app`")
    _refuse_prefix(program[0])
    if (topology or site) and not (dry_run or submit):
        raise RankpinError("a search measures the node at hand; add --dry-run to see another's")
    config = load_config()
    if submit:
        topology, site = config.node(topology, site, partition)
    described = load_node(topology, site=site) if topology or site else None
    if described and described.gpus and request.gpus_per_rank != 0:
        gpus_per_node = gpus_per_node or str(len(described.gpus))
    refuse_own_directives(_typed("--directive", directive or []))
    job = Job(
        gpus_per_node=gpus_per_node,
        account=account or None,
        partition=partition or None,
        time=time and time_limit(_typed("--time", time)),
        directives=tuple(directive or ()),
        modules=tuple(module or ()),
        spack_environment=spack_env,
    )
    if submit or dry_run:
        job = with_defaults(job, config)
    if pattern and not better:
        raise RankpinError("add --better higher or --better lower, to say which way is faster")
    if not pattern and (better or unit or file):
        raise RankpinError("--better, --unit and --file need --pattern; without it runs are timed")
    flags = {"pattern": pattern, "better": better, "unit": unit, "file": file, "require": require}
    flags |= {"setup": setup, "directory": "fresh" if fresh_directory else None}
    options, env = _workload(program, flags, inputs or [], _varied(vary or []))
    spec = SearchSpec(
        f"search-{name_after(program[0])}",
        options,
        env,
        nodes or 1,
        _rank_counts(ranks_per_node or []),
        request,
        Limits(_seconds("--budget", budget, math.inf), _factor(cutoff)),
        _seconds("--timeout", timeout, Method.timeout),
        job,
    )
    spec.require_inputs()
    chosen = RankLauncher(launcher, launcher_arg or ())
    search = SearchRunner(spec, Folder(out or Path("results", spec.name)), chosen, retry)
    if not dry_run:
        raise typer.Exit(_run(search, submit, wait, as_json))
    if submit and not described:
        warn("these are this machine's candidates; the job derives its own, or give --site")
    candidates = spec.candidates(described, has_mps=True) if described else search.candidates_here()
    for note in candidates.notes:
        warn(note)
    views.show_search_dry_run(candidates, spec.limits.budget, search.submission(), as_json)


def _run(search: SearchRunner, submit: bool, wait: bool, as_json: bool) -> int:
    with views.stoppable(submit), views.Progress() as progress:
        if submit:
            search.submit(progress)
        else:
            search.run_here(progress)
        if wait:
            runner.follow(search.folder, search, progress)
    sweep = read_sweep(search.folder.path)
    if submit and not wait:
        views.show_status(sweep, as_json)
        return 0
    result = SweepReport(sweep)
    if as_json:
        report.show(result, as_json)
    else:
        report.show_search(result)
    if not (sweep.search and sweep.search.ended):
        warn(f"the search is unfinished; {views.RESUMES}")
        return 1
    if sweep.search.ended == "out-of-time":
        warn("the same command with a larger --budget goes on from here")
    return 0 if result.rankings else 1


def _refuse_prefix(first: str) -> None:
    """What people put before a program in a job script, where the search puts its own."""
    if any(Path(first).name in launcher.programs for launcher in LAUNCHERS.values()):
        raise RankpinError(
            f"the search starts the ranks itself, and each would run {first}; name only the"
            " program, and see --launcher and --launcher-arg"
        )
    if re.match(r"\w+=", first):
        raise RankpinError(f"no shell reads the command; to set a variable, give --vary {first}")


def _typed(flag: str, content: str | Sequence[str]) -> Value:
    """A flag's value, for the readers of the sweep file."""
    if isinstance(content, str):
        return Value(content, flag, 0)
    return Value([Value(word, flag, 0) for word in content], flag, 0)


def _workload(
    program: Sequence[str],
    flags: Mapping[str, str | None],
    inputs: Sequence[str],
    varied: Mapping[str, list[str]],
) -> tuple[dict[str, tuple[Scalar, ...]], dict[str, list[str]]]:
    """The workload's options, and the variables."""
    entries = {key: _typed(f"--{key}", text) for key, text in flags.items() if text is not None}
    entries["command"] = _typed("the command", program)
    links = {}
    for text in inputs:
        name, _, source = (text, "", "") if Path(text).exists() else text.partition("=")
        links[name] = _typed("--input", source or name)
    if links:
        entries["inputs"] = Value(links, "--input", 0)
    texts = [*program, *inputs, flags["setup"] or "", flags["file"] or ""]
    named = {name for text in texts for name in PLACEHOLDER.findall(text)}
    if tuned := {n: _typed(f"--vary {n}", each) for n, each in varied.items() if n in named}:
        entries["vary"] = Value(tuned, "--vary", 0)
    env = {name: varied[name] for name in sorted(varied) if name not in named}
    options = command_workload.read_axes(entries)
    for name in filter(str.islower, env):  # an unlikely name for a variable
        warn(f"the command has no {{{name}}}, so {name} is varied as an environment variable")
    return options, env


def _varied(assignments: Sequence[str]) -> dict[str, list[str]]:
    varied: dict[str, list[str]] = {}
    for assignment in dict.fromkeys(assignments):
        name, equals, value = assignment.partition("=")
        if not (equals and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)):
            raise RankpinError(f"--vary takes NAME=VALUE, once for each value, not {assignment!r}")
        if name in COUNTS:
            raise RankpinError(
                f"the search chooses {name} itself; -N, --ranks-per-node and --threads-per-rank"
                " restrict it"
            )
        varied.setdefault(name, []).append(value)
    for name, (first, *others) in varied.items():
        if "," in first and not others:
            warn(f"{name} has the one value {first!r}; for several, give --vary once for each")
    return varied


def _rank_counts(lists: Sequence[str]) -> list[int]:
    try:
        counts = [count for text in lists for part in text.split(",") for count in parse_ids(part)]
    except RankpinError as error:
        raise RankpinError(f"--ranks-per-node: {error}") from error
    if lists and (not counts or 0 in counts):
        raise RankpinError("--ranks-per-node takes counts from 1 up, such as 4,8")
    return list(dict.fromkeys(counts))


def _seconds(flag: str, text: str | None, default: float) -> float:
    return default if text is None else values.duration(_typed(flag, text))


def _factor(text: str) -> float:
    if text.lower() == "none":
        return math.inf
    if (factor := _typed("--cutoff", text).number()) < 1:
        raise RankpinError("--cutoff is a factor from 1 up, or none")
    return factor
