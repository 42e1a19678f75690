"""`rankpin sweep`."""

import contextlib
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from rankpin.cli import report
from rankpin.cli import sweep_views as views
from rankpin.cli.output import JsonFlag, warn
from rankpin.cli.run import LauncherArgFlag, LauncherFlag
from rankpin.common.errors import RankpinError
from rankpin.jobs.launchers.supervise import handling
from rankpin.jobs.slurm import queue
from rankpin.jobs.sweep.file.read import read
from rankpin.jobs.sweep.folder import Folder, read_sweep
from rankpin.jobs.sweep.running import campaign
from rankpin.jobs.sweep.running.devices import points_for
from rankpin.jobs.sweep.running.ledger import Ledger
from rankpin.jobs.sweep.running.starter import Starter, require_mpi4py
from rankpin.jobs.sweep.running.submission import DEFAULT_ARRAY_LIMIT, submissions

_RESUME = "finished points are kept, and the same command resumes"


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
        with _stoppable(_RESUME), views.Progress() as progress:
            campaign.run_task(folder, task, progress)
    elif status:
        views.show_status(read_sweep(folder.path), as_json)
    elif cancel:
        views.show_cancelled(*campaign.cancel(read_sweep(folder.path).folder))
    elif file is None or file.is_dir():
        raise RankpinError("name a sweep file, or add --status or --cancel to ask about a folder")
    else:
        starter = Starter(launcher, launcher_arg or ())
        work = _campaign(file, folder, starter, submit=submit, dry=dry_run, retry=retry)
        if dry_run:
            _rehearse(work, submit, as_json)
        else:
            raise typer.Exit(_run(work, submit, wait, as_json))


def _folder(file: Path | None, out: Path | None) -> Folder:
    if out:
        return Folder(out)
    if file is None:
        raise RankpinError("name a sweep file, as in `rankpin sweep first.yaml --out results`")
    return Folder(Path("results", file.stem) if file.is_file() else file)


def _campaign(
    path: Path, folder: Folder, starter: Starter, *, submit: bool, dry: bool, retry: bool
) -> campaign.Campaign:
    file = read(path)
    expansion = points_for(file, starter, submitted=submit, dry=dry)
    for note in expansion.notes:
        warn(note)
    return campaign.Campaign(
        file, Ledger(folder, expansion.points, file.method.repeats), starter, retry
    )


def _rehearse(work: campaign.Campaign, submit: bool, as_json: bool) -> None:
    limit = DEFAULT_ARRAY_LIMIT
    if submit:
        try:
            limit = queue.array_limit()
        except RankpinError:
            warn(f"Slurm does not answer here, so arrays may have its default of {limit} tasks")
    ledger = work.ledger
    ledger.refresh(retry=work.retry)
    planned = submissions(work.file, ledger, ledger.unfinished(), work.starter, limit)
    views.show_rehearsal(ledger, planned, as_json)


def _run(work: campaign.Campaign, submit: bool, wait: bool, as_json: bool) -> int:
    ledger = work.ledger
    consequence = "the jobs go on, and --cancel ends them" if submit else _RESUME
    with _stoppable(consequence), views.Progress() as progress:
        if submit:
            require_mpi4py(ledger.points, loadable=False)
            work.submit(progress)
        else:
            work.run_here(progress)
        if wait:
            work.follow(progress)
    sweep = ledger.folder.sweep(work.file.name, ledger.points, ledger.repeats)
    if submit and not wait:
        views.show_status(sweep, as_json)
        return 0
    report.show(sweep, as_json)
    if unfinished := ledger.total - ledger.done:
        warn(f"{unfinished} of {ledger.total} runs are left; {_RESUME}")
    if ledger.failed:
        warn(f"{len(ledger.failed)} of {len(ledger.points)} points failed; --retry runs them again")
    return int(bool(unfinished or ledger.failed))


@contextlib.contextmanager
def _stoppable(consequence: str) -> Iterator[None]:
    """On a signal, unwind, so that ranks end and the folder is let go."""
    numbers = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

    def stop(number: int, _: object) -> None:
        for each in numbers:
            signal.signal(each, signal.SIG_IGN)
        raise SystemExit(128 + number)

    with handling(numbers, stop):
        try:
            yield
        except SystemExit:
            warn(f"stopped; {consequence}")
            raise
