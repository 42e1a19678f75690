"""`rankpin run`."""

import shlex
from dataclasses import replace
from typing import Annotated

import typer

from rankpin.cli.check import show
from rankpin.cli.exec import Program, StrictFlag, ThisNodeFlag
from rankpin.cli.options import with_planner_flags
from rankpin.cli.output import JsonFlag, warn
from rankpin.common.errors import RankpinError
from rankpin.jobs.exec.cold import Call
from rankpin.jobs.launchers.launchers import KINDS, Command, find_launcher, nodes_at_hand
from rankpin.jobs.launchers.mpi import mpi_of_program
from rankpin.jobs.run import Run, choose_layout
from rankpin.mapper.request import Request

LauncherFlag = Annotated[
    str | None, typer.Option(metavar="NAME", help=f"{', '.join(KINDS)} (default: the one at hand).")
]
LauncherArgFlag = Annotated[
    list[str] | None, typer.Option(metavar="ARG", help="Pass ARG to the launcher; repeatable.")
]


@with_planner_flags
def command(
    program: Program,
    request: Request,
    ranks: Annotated[
        int | None,
        typer.Option("-n", "--ranks", min=1, help="Ranks in all (default: one a GPU or domain)."),
    ] = None,
    nodes: Annotated[
        int | None, typer.Option("-N", "--nodes", min=1, help="Nodes (default 1).")
    ] = None,
    ranks_per_node: Annotated[int | None, typer.Option(min=1, help="Ranks on each node.")] = None,
    launcher: LauncherFlag = None,
    launcher_arg: LauncherArgFlag = None,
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
    call = Call.of(program, request, topology, strict)
    layout = choose_layout(call, nodes, ranks, ranks_per_node)
    # The user's own arguments may name the hosts, for the launcher that is used on one node.
    reach = 1 if launcher_arg else layout.nodes
    found = find_launcher(mpi_of_program(program[0]), launcher, reach)
    run = Run(replace(found, extra=tuple(launcher_arg or ())), layout, call)
    held = nodes_at_hand(found) or 0
    if nodes is None and held > layout.nodes:
        warn(f"using {layout.nodes} of this job's {held} nodes; -N {held} would use them all")
    if dry_run:
        print(_as_shell(run.command()))
        return
    run.refuse_early()
    if not check:
        raise typer.Exit(run.start())
    status, verdict = run.start_checked(keep_stdout_clear=json)
    if verdict.ranks or not status:
        show(verdict, json)
    raise typer.Exit(status or int(not verdict.ok))


def _as_shell(launch: Command) -> str:
    unset = [f"-u{name}" for name, value in launch.changes.items() if value is None]
    added = [f"{name}={value}" for name, value in launch.changes.items() if value is not None]
    return shlex.join([*["env"] * bool(launch.changes), *unset, *added, *launch.argv])
