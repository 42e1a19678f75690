"""The `rankpin` command: finds the subcommand's module and turns errors into messages."""

import errno
import importlib
import importlib.metadata
import io
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from rankpin.cli.help import Command, Group
from rankpin.cli.output import fail
from rankpin.common.errors import RankpinError

# Each is a module of this package whose `command` is a function or a Typer group.
COMMANDS = {
    "Place": ("topo", "plan", "order"),
    "Launch": ("exec", "run", "script"),
    "Prove": ("check", "lint", "doctor", "accept"),
    "Measure": ("bench", "tune", "compile", "search", "sweep", "report", "compare", "model"),
    "Set up": ("init", "env", "examples"),
}
# Everything from the program's name on belongs to the program, with or without `--`.
_TAKES_A_PROGRAM = {"exec", "run", "script", "search"}


def _show_version(wanted: bool) -> None:
    if wanted:
        print("rankpin", importlib.metadata.version("rankpin"))
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Put each rank, its threads, its GPU and its NIC on the right cores and memory."""


def build_app(arguments: Sequence[str]) -> typer.Typer:
    """The application, with only the command that `arguments` name imported, if they name one."""
    app = typer.Typer(
        cls=Group,
        callback=_root,
        rich_markup_mode=None,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    panels = {name: panel for panel, names in COMMANDS.items() for name in names}
    for name in [name for name in arguments[:1] if name in panels] or panels:
        command = importlib.import_module(f"rankpin.cli.{name}").command
        if isinstance(command, typer.Typer):
            for subcommand in command.registered_commands:
                subcommand.cls = Command
            app.add_typer(command, name=name, cls=Group, rich_help_panel=panels[name])
        else:
            settings = {"allow_interspersed_args": name not in _TAKES_A_PROGRAM}
            app.command(name, cls=Command, rich_help_panel=panels[name], context_settings=settings)(
                command
            )
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        if sys.stdout.errors == "strict":
            sys.stdout.reconfigure(errors="replace")  # a Latin-1 terminal has no minus sign
        elif sys.stdout.errors == "surrogateescape":  # the C locale, which names no encoding
            sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        try:
            build_app(arguments)(arguments, prog_name="rankpin")
        finally:
            sys.stdout.flush()
    except RankpinError as error:
        fail(str(error))
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EROFS) and error.filename:
            fail(f"cannot use {error.filename}: {error.strerror}")
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EPIPE):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python tries again as it exits
        if error.errno != errno.EPIPE:
            fail(f"cannot write {error.filename or 'the output'}: {error.strerror}")
