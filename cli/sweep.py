"""`rankpin sweep`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from rankpin.cli import report
from rankpin.cli import sweep_views as views
from rankpin.cli.output import JsonFlag, warn
from rankpin.cli.run import LauncherArgFlag, LauncherFlag
from rankpin.common.errors import RankpinError
from rankpin.common.formatting import counted
from rankpin.jobs.config.settings import load_config
from rankpin.jobs.report.report import SweepReport
from rankpin.jobs.search.runner import SearchRunner
from rankpin.jobs.slurm import queue
from rankpin.jobs.slurm.batch import with_defaults
from rankpin.jobs.sweep.file.read import read
from rankpin.jobs.sweep.folder import Folder, read_sweep
from rankpin.jobs.sweep.running import runner
from rankpin.jobs.sweep.running.devices import points_for
from rankpin.jobs.sweep.running.oversubscription import oversubscribed, partition_cpus
from rankpin.jobs.sweep.running.rank_launcher import RankLauncher
from rankpin.jobs.sweep.running.submission import (
    DEFAULT_ARRAY_LIMIT,
    clusters_of,
    read_task,
    submissions,
)
from rankpin.jobs.sweep.running.tracker import RunTracker
from rankpin.mapper.topology.loading import load_node


def command(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="FILE", help="The sweep file; for --status or --cancel, its DIR."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", metavar="DIR", help="Where records go (default: results/FILE's stem)."
        ),
    ] = None,
    submit: Annotated[bool, typer.Option("--submit", help="Run as Slurm jobs.")] = False,
    wait: Annotated[bool, typer.Option(help="Follow submitted jobs until they end.")] = True,
    retry: Annotated[bool, typer.Option("--retry", help="Run failed points again.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show points, scripts and a bound on node-hours.")
    ] = False,
    status: Annotated[bool, typer.Option("--status", help="Show how far the sweep is.")] = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="Stop it and its jobs.")] = False,
    launcher: LauncherFlag = None,
    launcher_arg: LauncherArgFlag = None,
    as_json: JsonFlag = False,
    task: Annotated[str | None, typer.Option(hidden=True)] = None,  # of a submitted job
) -> None:
    """Run or resume a sweep: here, inside an allocation, or submitted to Slurm.

    Example: rankpin sweep examples/first.yaml --out results/first
    """
    if status + cancel + dry_run > 1:
        raise RankpinError("choose one of --dry-run, --status and --cancel")
    folder = _folder(file, out)
    if task:
        _run_task(folder, task)
    elif status:
        views.show_status(read_sweep(folder.path), as_json)
    elif cancel:
        views.show_cancelled(*runner.cancel(read_sweep(folder.path).folder))
    elif file is None or file.is_dir():
        raise RankpinError("name a sweep file, or add --status or --cancel to ask about a folder")
    else:
        chosen = RankLauncher(launcher, launcher_arg or ())
        work = _runner(file, folder, chosen, submit=submit, dry=dry_run, retry=retry)
        if dry_run:
            _dry_run(work, submit, as_json)
        else:
            raise typer.Exit(_run(work, submit, wait, as_json))


def _folder(file: Path | None, out: Path | None) -> Folder:
    if out:
        return Folder(out)
    if file is None:
        raise RankpinError("name a sweep file, as in `rankpin sweep first.yaml --out results`")
    return Folder(Path("results", file.stem) if file.is_file() else file)


def _runner(
    path: Path, folder: Folder, launcher: RankLauncher, *, submit: bool, dry: bool, retry: bool
) -> runner.SweepRunner:
    file = read(path)
    if submit or dry:
        file = replace(file, job=with_defaults(file.job, load_config()))
    expansion = points_for(file, launcher, submitted=submit, dry=dry)
    for note in expansion.notes:
        warn(note)
    return runner.SweepRunner(
        file, RunTracker(folder, expansion.points, file.method.repeats), launcher, retry
    )


def _run_task(folder: Folder, name: str) -> None:
    if (task := read_task(folder.task_path(name))) is None:
        warn("this job's points are finished, or were given to another job")
        return
    with views.stoppable(), views.Progress(task.points) as progress:
        if task.search:
            SearchRunner.of_task(folder, task).run_here(progress, in_job=True)
        else:
            runner.run_task(folder, task, progress)
    folder.task_path(name).unlink(missing_ok=True)


def _dry_run(work: runner.SweepRunner, submit: bool, as_json: bool) -> None:
    tracker, job, limit = work.tracker, work.file.job, DEFAULT_ARRAY_LIMIT
    if submit:
        described = load_config().node(None, None, job.partition)
        node = load_node(described[0], site=described[1]) if any(described) else None
        cpus = len(node.cpus) if node else None
        try:
            limit = queue.array_limit(clusters_of(job))
            cpus = cpus or (None if clusters_of(job) else partition_cpus(job))
        except RankpinError:
            warn(f"Slurm does not answer here, so arrays may have its default of {limit} tasks")
    else:
        node = work.launcher.compute_node()
        cpus = len(node.cpus)
    crowded = oversubscribed(tracker.points, cpus, node) if cpus else set()
    if not cpus:
        warn("the size of a compute node is unknown, so oversubscription was not looked for")
    elif count := sum(point.config in crowded for point in tracker.points):
        where = f"{'a compute' if submit else 'this'} node of {counted(cpus, 'CPU')}"
        warn(f"{counted(count, 'point')} would be oversubscribed on {where}")
    tracker.refresh(retry=work.retry)
    planned = submissions(work.file, tracker, tracker.unfinished(), work.launcher, limit)
    views.show_dry_run(tracker, planned, crowded, as_json)


def _run(work: runner.SweepRunner, submit: bool, wait: bool, as_json: bool) -> int:
    tracker = work.tracker
    with views.stoppable(submit), views.Progress(tracker.points) as progress:
        if submit:
            work.submit(progress)
        else:
            work.run_here(progress)
        if wait:
            runner.follow(tracker.folder, tracker, progress)
    sweep = tracker.folder.sweep(work.file.name, tracker.points, tracker.repeats)
    if submit and not wait:
        views.show_status(sweep, as_json)
        return 0
    report.show(SweepReport(sweep), as_json)
    if unfinished := tracker.total - tracker.done:
        warn(f"{unfinished} of {tracker.total} runs are left; {views.RESUMES}")
    if failed := len(tracker.failed):
        warn(f"{failed} of {len(tracker.points)} points failed; --retry runs them again")
    return int(bool(unfinished or failed))
