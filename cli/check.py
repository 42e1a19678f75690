"""`rankpin check`."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.live import Live

from rankpin.cli import check_views as views
from rankpin.cli.exec import ThisNodeFlag
from rankpin.cli.output import JsonFlag, console, print_json
from rankpin.common.errors import RankpinError
from rankpin.common.values import parse_duration
from rankpin.jobs.check.as_rank import check_as_rank
from rankpin.jobs.check.job import check_job
from rankpin.jobs.check.saved_plan import load_plan
from rankpin.jobs.check.verdict import Verdict
from rankpin.jobs.check.watch import GLANCE_SECONDS, Progress, check_processes
from rankpin.mapper.binding.decide import whole_node


def command(
    job: Annotated[
        str | None, typer.Option(metavar="ID", help="Check this running Slurm job instead.")
    ] = None,
    pid: Annotated[
        list[int] | None,
        typer.Option(min=1, help="Check this process, or the ranks below it; repeatable."),
    ] = None,
    watch: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Show CPU, memory and GPU use for this long, as in 10s."),
    ] = None,
    plan: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Hold the ranks to this output of `plan --json`."),
    ] = None,
    no_mpi: Annotated[
        bool, typer.Option("--no-mpi", help="Do not start MPI; each node reports for itself.")
    ] = False,
    topology: ThisNodeFlag = None,
    json: JsonFlag = False,
) -> None:
    """Show where ranks really are and what they waste; exit 1 if that is surely a mistake.

    Run it under a launcher as the ranks' program, or point it at a running job or process.

    Example: rankpin check --job 1234 --watch 10s
    """
    if sys.platform != "linux":
        raise RankpinError("check reads the Linux kernel's /proc; run it on the cluster")
    if job is not None and pid:
        raise RankpinError("--job and --pid exclude each other; drop one")
    if watch is not None and job is None and not pid:
        raise RankpinError("--watch needs something that is running; add --job or --pid")
    seconds = GLANCE_SECONDS if watch is None else max(GLANCE_SECONDS, parse_duration(watch))
    wanted = load_plan(plan) if plan else None
    on_screen = watch is not None and not json
    verdict: Verdict | None
    with _refreshing() if on_screen else contextlib.nullcontext() as progress:
        if job is not None:
            verdict = check_job(job, topology, seconds, wanted, progress)
        elif pid:
            verdict = check_processes(pid, whole_node(topology), seconds, wanted, progress)
        else:
            verdict = check_as_rank(whole_node(topology), wanted, use_mpi=not no_mpi)
    if verdict is None:
        return  # another rank prints it
    if on_screen:
        console().print(views.screen(verdict, console()))
    else:
        show(verdict, json)
    raise typer.Exit(int(not verdict.ok))


def show(verdict: Verdict, json: bool) -> None:
    if json:
        print_json(verdict.to_json())
    else:
        views.print_verdict(verdict)


@contextlib.contextmanager
def _refreshing() -> Iterator[Progress | None]:
    """At a terminal, a function that shows each verdict in the place of the last."""
    terminal = console()
    if not terminal.is_interactive:
        yield None
        return
    waiting = "Taking the first samples; Ctrl-C stops."
    with Live(waiting, console=terminal, auto_refresh=False, transient=True) as live:
        live.refresh()
        yield lambda verdict: live.update(views.screen(verdict, terminal), refresh=True)
