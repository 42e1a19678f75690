"""`rankpin report`."""

import contextlib
import gc
import json
import shlex
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated

import typer

from rankpin.cli.output import JsonFlag, console, print_table, warn
from rankpin.common.errors import RankpinError
from rankpin.common.files import write_atomically
from rankpin.common.formatting import counted, listed, printable
from rankpin.jobs.report import tables
from rankpin.jobs.report.conclusion import why_no_placement
from rankpin.jobs.report.exports import to_csv, to_json
from rankpin.jobs.report.report import SweepReport
from rankpin.jobs.sweep.folder import Folder, read_sweep

_MOST_LINES = 12  # of each table but that of the points
_MOST_PROBLEMS = 40
_MOST_CANDIDATES = 20  # of a search
_MOST_FOLDED = 300  # Rich takes a millisecond or two to fold a row


def command(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="The --out folder of a sweep or search.")
    ],
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE]", help="Where to write JSON, CSV or HTML (default: stdout)."
        ),
    ] = None,
    as_json: JsonFlag = False,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV, a line for each point.")] = False,
    html: Annotated[
        bool,
        typer.Option("--html", help="Make one offline page (at a terminal: DIR/report.html)."),
    ] = False,
    figure: Annotated[
        str | None, typer.Option(metavar="NAME", help="Rank by this one of a command's figures.")
    ] = None,
) -> None:
    """Say which configuration was fastest, what placement was worth, and which ranks lagged.

    Example: rankpin report results/first --html first.html
    """
    if as_json + csv + html > 1:
        raise RankpinError("choose one of --json, --csv and --html")
    if file and not (as_json or csv or html):
        raise RankpinError(f"add --json, --csv or --html to say what to write to {file}")
    if file and file.is_dir() and not folder.is_dir():  # --html FILE DIR
        folder, file = file, folder
    protect_manifest(file, folder)
    with _without_collector():
        report = SweepReport(read_sweep(folder), figure)
        if html:
            from rankpin.jobs.report.page.render import to_html  # Matplotlib is slow to import

            at_terminal = folder / "report.html" if sys.stdout.isatty() else None
            _write(to_html(report), file or at_terminal)
        elif as_json or csv:
            _write(to_csv(report) if csv else json_by_lines(to_json(report)), file)
        else:
            _print_report(report)


def _write(text: str, file: Path | None) -> None:
    if file is None:
        sys.stdout.buffer.write(text.encode(errors="replace"))
    else:
        write_atomically(file, text)
        warn(f"wrote {file}")


def protect_manifest(file: Path | None, folder: Path) -> None:
    """`--json DIR/sweep.json` is an easy slip, and would cost the sweep its list of points."""
    if file and file.resolve() == Folder(folder).manifest.resolve():
        raise RankpinError(f"{file} is the sweep's own list of points; choose another name")


@contextlib.contextmanager
def _without_collector() -> Iterator[None]:
    """Records hold no cycles, and looking for some doubles the time that a large report takes."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@_without_collector()
def read_report(folder: Path) -> SweepReport:
    return SweepReport(read_sweep(folder))


def show(report: SweepReport, as_json: bool = False) -> None:
    """Print what `rankpin report` prints."""
    if as_json:
        print(json_by_lines(to_json(report)), end="")
    else:
        _print_report(report)


def show_search(report: SweepReport) -> None:
    """The same, but ending with the winner."""
    _print_tables(report)
    print()
    _print_summary(report)
    _print_job_hint(report)


def json_by_lines(document: Mapping[str, object]) -> str:
    """JSON with a line for each item of a list, which is smaller and quicker than indenting all."""
    encode = json.JSONEncoder(allow_nan=False, check_circular=False).encode

    def laid_out(value: object) -> str:
        if not isinstance(value, list | Iterator):
            return encode(value)
        items = ",\n    ".join(map(encode, value))
        return f"[\n    {items}\n  ]" if items else "[]"

    entries = (f"  {encode(key)}: {laid_out(value)}" for key, value in document.items())
    return "{\n" + ",\n".join(entries) + "\n}\n"


def show_table(table: tables.Table) -> None:
    """Print a table after an empty line, if it has any rows."""
    if not table.rows:
        return
    print()
    if len(table.rows) <= _MOST_FOLDED:
        print_table(table.headers, table.rows, right=table.right)
    else:
        lines = [table.headers, *table.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        sides = [">" if header in table.right else "<" for header in table.headers]
        layout = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
        print("\n".join(layout.format(*line).rstrip() for line in lines))
    if table.left_out:
        print(f"... and {table.left_out:,} more, which --json lists")


def show_headline(headline: str) -> None:
    console().print(f"{headline}.", style="bold", soft_wrap=True)


def _print_report(report: SweepReport) -> None:
    _print_summary(report)
    show_table(tables.best_table(report, _MOST_PROBLEMS))
    _print_job_hint(report)
    _print_tables(report)


def _print_summary(report: SweepReport) -> None:
    summary = report.summary
    show_headline(summary.headline)
    for detail in summary.details:
        print(detail)
    if summary.command:
        print(f"To apply it: {printable(summary.command)}")


def _print_tables(report: SweepReport) -> None:
    points = tables.points_table(report)
    if report.sweep.search:
        show_table(points.first(_MOST_CANDIDATES))
    else:
        show_table(points)
        _print_placement(report)
    show_table(tables.stragglers_table(report).first(_MOST_LINES))
    unintended = [fault for fault in report.faults if not fault.intended]
    show_table(tables.faults_table(unintended).first(_MOST_LINES))
    show_table(tables.failures_table(report).first(_MOST_LINES))
    print(f"\n{printable(report.sweep.name)}: {report.progress}.")
    if fallbacks := [printable(name) for name in report.implementations if "fallback" in name]:
        print(f"{counted(len(fallbacks), 'fallback')} ran: {listed(fallbacks)}.")


def _print_job_hint(report: SweepReport) -> None:
    if not (report.summary.command or report.summary.verdict in ("best", "tie")):
        return
    words = ["rankpin", "script", "--from", str(report.sweep.folder.path)]
    if len(report.rankings) > 1:
        words += ["--problem", "NUMBER"]
    if not any(ranking.best.point.workload.is_command for ranking in report.rankings):
        words += ["--", "PROGRAM"]
    print(f"For its job: {printable(shlex.join(words))}")


def _print_placement(report: SweepReport) -> None:
    if report.cases:
        print()
        show_headline(report.conclusion.headline)
        print("\n".join(report.conclusion.details))
    elif report.rankings:
        print(f"\n{why_no_placement(report.rows)}")
    if len(report.cases) > 1:
        show_table(tables.placements_table(report, _MOST_LINES))
