"""`--help` in the usual plain form. Typer's own shows Python's types, and folds the examples."""

import inspect
import textwrap
from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup

from rankpin.common.grouping import grouped

_EXAMPLE = "Example: "


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [each for each in self.params if isinstance(each, TyperArgument)]
        names = (_spelling(each) if each.required else f"[{_spelling(each)}]" for each in arguments)
        return ["[OPTIONS]", *names]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _write_help(self, [], ctx, formatter)


class Group(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _write_help(self, list(self.commands.values()), ctx, formatter)


def _write_help(command: Any, subcommands: list[Any], ctx: Any, formatter: Any) -> None:
    command.format_usage(ctx, formatter)
    text, _, example = inspect.cleandoc(command.help or "").partition(_EXAMPLE)
    formatter.write_paragraph()
    with formatter.indentation():
        formatter.write_text(text.strip())
    entries = [each for each in (*command.get_params(ctx), *subcommands) if not each.hidden]
    for heading, members in grouped(entries, _heading).items():
        with formatter.section(heading):
            formatter.write_dl([(_spelling(each), _description(each)) for each in members])
    if example:
        formatter.write(f"\nExample:\n{textwrap.indent(example, '  ')}\n")


def _heading(entry: Any) -> str:
    panel = getattr(entry, "rich_help_panel", None)  # an older Typer's --help is Click's own
    if isinstance(panel, str):
        return panel
    if isinstance(entry, Command | Group):
        return "Commands"
    return "Arguments" if isinstance(entry, TyperArgument) else "Options"


def _spelling(entry: Any) -> str:
    if isinstance(entry, Command | Group):
        return str(entry.name)
    value = str(entry.metavar or entry.name.upper())
    if isinstance(entry, TyperArgument):
        return value if entry.nargs == 1 else f"{value.removesuffix('...')}..."
    flags = ", ".join([*sorted(entry.opts, key=len), *entry.secondary_opts])
    return flags if entry.is_flag else f"{flags} {value}"


def _description(entry: Any) -> str:
    text = inspect.cleandoc(entry.help or "").partition("\n\n")[0]
    default = getattr(entry, "default", None)
    if default is True:
        return f"{text} [default: {entry.opts[0]}]"
    return f"{text} [default: {default}]" if default else text
