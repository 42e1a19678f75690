"""Results go to stdout, warnings and progress to stderr. Users' text is never read as markup."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated, NoReturn

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from rankpin.common.errors import warn as warn
from rankpin.common.errors import without_controls

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]

_PIPED_WIDTH = 100


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _PIPED_WIDTH
    return Console(stderr=stderr, width=width, markup=False, highlight=False, emoji=False)


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], *, right: Iterable[str] = ()
) -> None:
    console().print(table_of(headers, rows, right=right))


def table_of(
    headers: Sequence[str], rows: Iterable[Sequence[object]], *, right: Iterable[str] = ()
) -> Table:
    """A table whose columns named in `right` are aligned right. Long cells fold."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    numeric = set(right)
    for header in headers:
        table.add_column(header, justify="right" if header in numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(without_controls(str(cell)) for cell in row))
    return table


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def fail(message: str) -> NoReturn:
    warn(f"error: {message}")
    raise SystemExit(2)
