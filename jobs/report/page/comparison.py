"""The page of `rankpin compare`."""

from collections.abc import Sequence
from pathlib import Path

from rankpin.common.formatting import printable, shortened
from rankpin.jobs.report.compare import Change, Comparison
from rankpin.jobs.report.labels import Labels
from rankpin.jobs.report.page import charts
from rankpin.jobs.report.page.facts import facts_of
from rankpin.jobs.report.page.template import fill
from rankpin.jobs.report.report import SweepReport
from rankpin.jobs.report.tables import Table, changes_table

_MOST_LINES = 30
_COLOURS = {"slower": 1, "suspect": 4, "faster": 2}  # see charts.look


def to_html(comparison: Comparison, before: SweepReport, after: SweepReport) -> str:
    old, new = facts_of(before), facts_of(after)
    facts = [list(map(printable, (k, old.get(k, ""), new.get(k, "")))) for k in old | new]
    with charts.styled():
        chart = _chart([each for each in comparison.changes if each.speedup], before.labels)
    return fill(
        Path(__file__).with_name("comparison.html.j2"),
        comparison=comparison,
        before=before,
        after=after,
        chart=chart,
        changes=changes_table(comparison, before.labels),
        facts=Table(("", "A", "B"), facts),
    )


def _chart(changes: Sequence[Change], labels: Labels) -> charts.Chart | None:
    if not (shown := changes[:_MOST_LINES]):
        return None
    axes = charts.canvas(4.6, 0.2 * len(shown) + 0.2)
    axes.axvline(0, color=charts.GREY, linewidth=0.8)
    percents = [0.0]
    for height, each in enumerate(shown):
        assert each.speedup
        style = charts.look(_COLOURS.get(each.verdict, 6))
        percents.append(100 * (each.speedup.ratio - 1))
        ends = [100 * (end - 1) for end in each.speedup.interval or ()]
        axes.plot(ends, [height] * len(ends), color=style["color"])
        axes.plot(percents[-1], height, **style, markersize=6)
    margin = max(5, (max(percents) - min(percents)) / 3)
    axes.set(xlim=(min(percents) - margin, max(percents) + margin), ylim=(len(shown) - 0.4, -0.6))
    names = [shortened(labels.point(each.before.parameters), 60) for each in shown]
    charts.mark(axes.yaxis, range(len(shown)), names)
    axes.set_xlabel("speed of B beside A, in percent")
    caption = "Bars are 95% confidence intervals."
    if len(changes) > len(shown):
        caption += f" Showing the worst {len(shown)} of {len(changes):,} points."
    return charts.finish(axes, caption)
