"""`rankpin compare`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from rankpin.cli.output import JsonFlag, warn
from rankpin.cli.report import json_by_lines, read_report, show_headline, show_table
from rankpin.common.errors import RankpinError
from rankpin.common.formatting import change, counted, listed, percent, printable
from rankpin.jobs.report.compare import DEFAULT_THRESHOLD, Comparison, compare
from rankpin.jobs.report.labels import Labels
from rankpin.jobs.report.tables import changes_table


def command(
    before: Annotated[Path, typer.Argument(metavar="A", help="The folder of the reference sweep.")],
    after: Annotated[Path, typer.Argument(metavar="B", help="The folder of the sweep to judge.")],
    threshold: Annotated[
        str, typer.Option(metavar="PERCENT", help="Let smaller slowdowns pass, however certain.")
    ] = f"{DEFAULT_THRESHOLD:.0%}",
    as_json: JsonFlag = False,
) -> None:
    """Exit 1 if a point of sweep B is slower than in A beyond noise, or no longer runs.

    Example: rankpin compare results/before results/after
    """
    least = _share(threshold)
    reference = read_report(before)
    comparison = compare(reference, read_report(after), least)
    if as_json:
        print(json_by_lines(comparison.to_json()), end="")
    else:
        _show(comparison, reference.labels)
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


def _show(comparison: Comparison, labels: Labels) -> None:
    tally = comparison.tally
    if comparison.regressed:
        headline = "B is worse than A"
    elif tally["unfinished"] or tally["unknown"] == tally.total():
        headline = "No verdict"
    else:
        headline = "No slowdown beyond noise"
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in tally.items())
    show_headline(f"{headline}: of {counted(tally.total(), 'point')}, {counts}")
    if comparison.overall:
        print(f"Speed changed by {change(comparison.overall)} in the geometric mean.")
    if (resolution := comparison.resolution) and resolution > comparison.threshold:
        print(f"Noise could hide a slowdown of {percent(resolution)} in a typical point.")
    if suspects := tally["suspect"]:
        print(
            f"{counted(suspects, 'suspect point')} may be slower, though chance makes about one"
            " point in 20 look so. To settle it, raise `repeats` and resume the sweeps."
        )
    for name, (old, new) in comparison.changed.items():
        print(printable(f"{name} changed from {listed(old) or 'none'} to {listed(new) or 'none'}."))
    show_table(changes_table(comparison, labels))


def _warn_of_gaps(comparison: Comparison, before: Path, after: Path) -> None:
    for count, folder in ((comparison.only_before, before), (comparison.only_after, after)):
        if count:
            warn(f"left out {counted(count, 'point')} that only {folder} has")
    if single := sum(each.judged_by_samples for each in comparison.changes):
        warn(
            f"{counted(single, 'point')} ran once in each sweep; as a fallback, noise was taken"
            " from within launches, which understates it; set `repeats: 3`"
        )
