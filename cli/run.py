"""`rankpin run`."""

import shlex
from dataclasses import replace
from typing import Annotated

import typer

from rankpin.cli.check import show
from rankpin.cli.exec import Program, StrictFlag, ThisNodeFlag
from rankpin.cli.options import (
    GroupFlag,
    NodesFlag,
    RankOrderFlag,
    RanksFlag,
    RanksPerNodeFlag,
    RecordTrafficFlag,
    with_planner_flags,
)
from rankpin.cli.output import JsonFlag, warn
from rankpin.common.errors import RankpinError
from rankpin.jobs.check.run import run_checked
from rankpin.jobs.exec.arguments import ExecArgs, with_groups
from rankpin.jobs.launchers import pyxis
from rankpin.jobs.launchers.launcher import Command
from rankpin.jobs.launchers.mpi import mpi_of_programs
from rankpin.jobs.launchers.registry import LAUNCHERS, find_launcher, reachable_nodes
from rankpin.jobs.launchers.run import Run
from rankpin.jobs.shape import JobShape, plan_here
from rankpin.jobs.traffic.recording import NOTHING_RECORDED, Recording
from rankpin.mapper.ordering.rank_order import RankOrder
from rankpin.mapper.request import Request

LauncherFlag = Annotated[
    str | None,
    typer.Option(metavar="NAME", help=f"{', '.join(LAUNCHERS)} (default: detected)."),
]
LauncherArgFlag = Annotated[
    list[str] | None, typer.Option(metavar="ARG", help="Pass ARG to the launcher; repeatable.")
]


@with_planner_flags
def command(
    request: Request,
    program: Program = None,
    nodes: NodesFlag = None,
    ranks: RanksFlag = None,
    ranks_per_node: RanksPerNodeFlag = None,
    group: GroupFlag = None,
    launcher: LauncherFlag = None,
    launcher_arg: LauncherArgFlag = None,
    rank_order: RankOrderFlag = None,
    record_traffic: RecordTrafficFlag = None,
    check: Annotated[
        bool, typer.Option("--check", help="Watch the program, then report its real binding.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print the command.")] = False,
    topology: ThisNodeFlag = None,
    strict: StrictFlag = False,
    json: JsonFlag = False,
) -> None:
    """Launch bound ranks of PROGRAM with the launcher at hand.

    Example: rankpin run -N 2 --ranks-per-node 4 --check -- ./app
    """
    if json and not check:
        raise RankpinError("--json is the form of the report of --check; add --check")
    args = ExecArgs(program or (), with_groups(request, group), topology, strict)
    shape = JobShape.for_request(
        args.request,
        nodes,
        ranks,
        ranks_per_node,
        lambda: len(plan_here(request, None, topology).ranks),
        RankOrder.load(rank_order) if rank_order else None,
    )
    recording = Recording.into(record_traffic) if record_traffic else None
    # The user's own arguments may name the hosts, for the launcher that is used on one node.
    reach = 1 if launcher_arg else shape.nodes
    found = find_launcher(mpi_of_programs(args.programs), launcher, reach)
    extra = tuple(pyxis.with_installation(launcher_arg or (), {}))
    run = Run(
        replace(found, extra=extra, wrapper=recording.wrapper if recording else ()), shape, args
    )
    held = reachable_nodes(found) or 0
    if nodes is None and held > shape.nodes:
        warn(f"using {shape.nodes} of this job's {held} nodes; -N {held} would use them all")
    if dry_run:
        print(_as_shell(run.command()))
        return
    run.refuse_early()
    if recording:
        recording.begin()
    status = _checked(run, json) if check else run.start()
    if recording and not recording.end():
        if not status:
            raise RankpinError(NOTHING_RECORDED)
        warn(NOTHING_RECORDED)
    raise typer.Exit(status)


def _checked(run: Run, json: bool) -> int:
    status, verdict = run_checked(run, keep_stdout_clear=json)
    if verdict.ranks or not status:
        show(verdict, json)
    return status or int(not verdict.ok)


def _as_shell(launch: Command) -> str:
    unset = [f"-u{name}" for name, value in launch.changes.items() if value is None]
    added = [f"{name}={value}" for name, value in launch.changes.items() if value is not None]
    prefix = ["env", *unset, *added] if launch.changes else []
    return shlex.join([*prefix, *launch.argv])
