"""`rankpin compare`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from rankpin.cli.output import JsonFlag, warn
from rankpin.cli.report import (
    json_by_lines,
    protect_manifest,
    read_report,
    show_headline,
    show_table,
)
from rankpin.common.errors import RankpinError
from rankpin.common.files import write_atomically
from rankpin.common.formatting import counted
from rankpin.jobs.report.compare import DEFAULT_THRESHOLD, Comparison, compare
from rankpin.jobs.report.tables import changes_table


def command(
    before: Annotated[Path, typer.Argument(metavar="A", help="The folder of the reference sweep.")],
    after: Annotated[Path, typer.Argument(metavar="B", help="The folder of the sweep to judge.")],
    threshold: Annotated[
        str, typer.Option(metavar="PERCENT", help="Let smaller slowdowns pass, however certain.")
    ] = f"{DEFAULT_THRESHOLD:.0%}",
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write one offline page, to this file.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Exit 1 if a point of sweep B is slower than in A beyond noise, or no longer runs.

    Example: rankpin compare results/before results/after
    """
    least = _share(threshold)
    for folder in (before, after):
        protect_manifest(html, folder)
    reference, judged = read_report(before), read_report(after)
    comparison = compare(reference, judged, least)
    if as_json:
        print(json_by_lines(comparison.to_json()), end="")
    else:
        show_headline(comparison.headline)
        for detail in comparison.details():
            print(detail)
        show_table(changes_table(comparison, reference.labels))
    if html:
        from rankpin.jobs.report.page.comparison import to_html  # Matplotlib is slow to import

        write_atomically(html, to_html(comparison, reference, judged))
        warn(f"wrote {html}")
    _warn_of_gaps(comparison, before, after)
    if comparison.regressed:
        raise typer.Exit(1)
    if unfinished := comparison.tally["unfinished"]:
        raise RankpinError(f"{after} has {counted(unfinished, 'unfinished point')}; resume it")
    if comparison.tally["unknown"] == len(comparison.changes):
        raise RankpinError("no point can be judged; that takes positive figures and `repeats: 3`")


def _share(text: str) -> float:
    try:
        share = float(text.strip().removesuffix("%")) / 100
    except ValueError:
        share = math.nan
    if not 0 <= share < 1:
        raise RankpinError(f"--threshold is a percentage below 100, such as 2.5, not {text!r}")
    return share


def _warn_of_gaps(comparison: Comparison, before: Path, after: Path) -> None:
    if comparison.only_before:
        warn(f"left out {counted(comparison.only_before, 'point')} that only {before} has")
    if comparison.only_after:
        points = counted(comparison.only_after, "point")
        warn(f"left out {points} of {after} that {before} has no figure for")
    if single := sum(each.judged_by_samples for each in comparison.changes):
        warn(
            f"{counted(single, 'point')} ran once in each sweep; as a fallback, noise was taken"
            " from within launches, which understates it; set `repeats: 3`"
        )
