"""Each placement's speed beside the best one's, with its interval and its repeats."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes

from rankpin.common.formatting import printable, shortened
from rankpin.jobs.report.labels import Labels
from rankpin.jobs.report.page.charts import GREY, Chart, canvas, finish, look
from rankpin.jobs.report.placements import Contest
from rankpin.jobs.report.rows import Row

_MOST_CASES = 8
_MOST_PLACEMENTS = 8
_LINE_INCHES = 0.2


def placement_chart(contests: Sequence[Contest], labels: Labels) -> Chart:
    shown = contests[:_MOST_CASES]
    names = list(dict.fromkeys(row.placement for contest in shown for row in contest.rows))
    lines: list[tuple[Contest, Row | None]] = []
    for contest in shown:
        lines += [(contest, row) for row in [None, *_contestants(contest)]]
    axes = canvas(7.2, _LINE_INCHES * len(lines))
    axes.axvline(100, color=GREY, linewidth=0.8)
    place = axes.get_yaxis_transform()
    speeds = []
    for height, (contest, row) in enumerate(lines):
        if row is None:
            title = shortened(labels.case(contest.best.parameters), 100)
            backing = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}
            axes.text(-0.13, height, title, transform=place, va="center", weight=700, bbox=backing)
        else:
            name = shortened(printable(row.placement), 16)
            axes.text(-0.01, height, name, transform=place, va="center", ha="right")
            axes.text(1.01, height, row.figure_text[:24], transform=place, va="center", color=GREY)
            speeds += _draw(axes, height, contest, row, names.index(row.placement))
    margin = max(2, (max(speeds) - min(speeds)) / 4)
    axes.set(xlim=(max(0, min(speeds) - margin), max(speeds) + margin), yticks=[])
    axes.set(ylim=(len(lines) - 0.3, -0.7), xlabel="speed, as a percentage of the best placement's")
    axes.spines.left.set_visible(False)
    caption = "Bars are 95% confidence intervals against the best; faint marks are single repeats."
    if len(contests) > len(shown):
        caption += f" Showing the first {len(shown)} of {len(contests):,} cases."
    return finish(axes, caption)


def _contestants(contest: Contest) -> list[Row]:
    ranked = [contest.best, *contest.leads][:_MOST_PLACEMENTS]
    return ranked if contest.baseline in ranked else [*ranked[:-1], contest.baseline]


def _draw(axes: Axes, height: int, contest: Contest, row: Row, colour: int) -> list[float]:
    """Returns the speeds that must stay in view. A very wide interval may run off the edge."""
    style, best = look(colour), contest.best.score(contest.best.figure)
    repeats = [100 * math.exp(min(score - best, 3)) for score in row.scores]
    axes.plot(repeats, [height] * len(repeats), "|", color=style["color"], alpha=0.45, ms=9)
    speed = contest.leads[row].inverse() if row in contest.leads else None
    if speed and speed.interval:
        axes.plot([100 * end for end in speed.interval], [height] * 2, color=style["color"])
    axes.plot(100 * speed.ratio if speed else 100, height, **style, markersize=6)
    return repeats
