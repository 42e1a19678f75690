"""`rankpin exec`. The entry point handles a well-formed call itself; this gives help and usage."""

from typing import Annotated

import typer

from rankpin.cli.options import GroupFlag, with_planner_flags
from rankpin.cli.output import warn
from rankpin.jobs.exec.arguments import ExecArgs, with_groups
from rankpin.jobs.exec.execute import execute
from rankpin.mapper.request import Request

Program = Annotated[
    list[str] | None,
    typer.Argument(metavar="PROGRAM", help="What each rank runs, with its arguments, after --."),
]
StrictFlag = Annotated[
    bool,
    typer.Option(
        "--strict", help="Fail, instead of warning, where a rank overlaps or is not fully bound."
    ),
]
ThisNodeFlag = Annotated[
    str | None,
    typer.Option(
        "--topology",
        metavar="FILE",
        help="A description of the node that the ranks run on, to use instead of discovering it.",
    ),
]


@with_planner_flags
def command(
    request: Request,
    program: Program = None,
    group: GroupFlag = None,
    slots: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            help="For independent tasks: take a free one of N shares of the node, or wait for one.",
        ),
    ] = None,
    topology: ThisNodeFlag = None,
    strict: StrictFlag = False,
) -> None:
    """Under any launcher: bind this rank, then become PROGRAM.

    Example: rankpin exec --cores-per-rank 4 -- ./app
    """
    args = ExecArgs(program or (), with_groups(request, group), topology, strict, slots)
    execute([*args.options, "--", *args.program], warn)
