"""`rankpin exec`. The entry point handles a well-formed call itself; this gives help and usage."""

from typing import Annotated

import typer

from rankpin.cli.options import with_planner_flags
from rankpin.cli.output import warn
from rankpin.jobs.exec.arguments import ExecArgs
from rankpin.jobs.exec.execute import execute
from rankpin.mapper.request import Request

Program = Annotated[
    list[str],
    typer.Argument(metavar="PROGRAM", help="What each rank runs, with its arguments, after --."),
]
StrictFlag = Annotated[
    bool,
    typer.Option(
        "--strict", help="Fail, instead of warning, where a rank cannot be bound in full."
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
    program: Program, request: Request, topology: ThisNodeFlag = None, strict: StrictFlag = False
) -> None:
    """Under any launcher: bind this rank, then become PROGRAM.

    Example: rankpin exec --cores-per-rank 4 -- ./app
    """
    execute([*ExecArgs(program, request, topology, strict).options, "--", *program], warn)
