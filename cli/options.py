"""The flags that choose a node and steer the planner, shared by every command that plans."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from rankpin.jobs.config.settings import Config, load_config
from rankpin.mapper.request import OPTIONS, Option, flag
from rankpin.mapper.topology.sites import known_sites

TopologyFlag = Annotated[
    str | None,
    typer.Option(
        "--topology",
        metavar="FILE",
        help="An hwloc XML export, a node description, a saved node, an hwloc synthetic string, "
        "or - for standard input (default: this machine).",
    ),
]
SiteFlag = Annotated[
    str | None,
    typer.Option(
        "--site",
        metavar="NAME",
        help="A known machine, such as lumi-g.",
        autocompletion=lambda: list(known_sites()),
    ),
]
NodesFlag = Annotated[
    int | None,
    typer.Option("-N", "--nodes", metavar="N", min=1, max=1 << 20, help="Nodes (default 1)."),
]
RanksFlag = Annotated[
    int | None,
    typer.Option(
        "-n", "--ranks", "--ntasks", metavar="N", help="Ranks in all (default: one for each GPU)."
    ),
]
RanksPerNodeFlag = Annotated[
    int | None,
    typer.Option(
        "--ranks-per-node",
        "--ntasks-per-node",
        metavar="N",
        min=1,
        help="Ranks on each node; beside -n, the most on any node.",
    ),
]
GroupFlag = Annotated[
    list[str] | None,
    typer.Option(
        "--group",
        metavar="GROUP",
        help="Some of each node's ranks: COUNT, or 'COUNT OPTION... -- PROGRAM'; repeatable.",
        rich_help_panel="Placement",
    ),
]
RankOrderFlag = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Put ranks on nodes as this output of `order --json` says."),
]
RecordTrafficFlag = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Write the bytes between ranks to FILE, for `order`."),
]
SvgFlag = Annotated[
    Path | None, typer.Option("--svg", metavar="FILE", help="Also draw it, into this file.")
]
_NO_DEFAULTS = Option("", bool, "Ignore the placement options of configuration files.")


def with_planner_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give `command` the planner's flags. It receives them as its parameter `request`."""

    @functools.wraps(command)
    def wrapped(**values: Any) -> None:
        config = Config() if values.pop("no_defaults") else load_config()
        flags = {name: values.pop(name) for name in OPTIONS}
        given = {name: value for name, value in flags.items() if value not in (None, False)}
        command(request=config.request(given), **values)

    signature = inspect.signature(command, eval_str=True)
    parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for parameter in signature.parameters.values()
        if parameter.name != "request"
    ]
    parameters += [_parameter(name, option) for name, option in OPTIONS.items()]
    parameters.append(_parameter("no_defaults", _NO_DEFAULTS))
    vars(wrapped)["__signature__"] = signature.replace(parameters=parameters)
    wrapped.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapped


def _parameter(name: str, option: Option) -> inspect.Parameter:
    """Values stay text here, so that Request words every refusal."""
    choices = option.metavar.split("|")
    listed = len(choices) > 2  # too wide for the help's column of values
    declaration = typer.Option(
        *filter(None, (option.short, flag(name))),
        metavar="WORD" if listed else option.metavar or None,
        help=f"{option.help} One of: {', '.join(choices)}." if listed else option.help,
        rich_help_panel="Placement",
    )
    kind: Any = (
        Annotated[str | None, declaration] if option.metavar else Annotated[bool, declaration]
    )
    default = None if option.metavar else False
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)
