"""Each placement's speed beside the best one's, with its interval and its repeats."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes

from rankpin.common.formatting import printable, shortened
from rankpin.jobs.report.labels import Labels
from rankpin.jobs.report.page.charts import GREY, Chart, canvas, finish, look
from rankpin.jobs.report.placements import PlacementCase
from rankpin.jobs.report.rows import Row

_MOST_CASES = 8
_MOST_PLACEMENTS = 8
_LINE_INCHES = 0.2


def placement_chart(cases: Sequence[PlacementCase], labels: Labels) -> Chart:
    shown = cases[:_MOST_CASES]
    names = list(dict.fromkeys(row.placement for case in shown for row in case.rows))
    lines: list[tuple[PlacementCase, Row | None]] = []
    for case in shown:
        lines += [(case, row) for row in [None, *_shown_rows(case)]]
    axes = canvas(7.2, _LINE_INCHES * len(lines))
    axes.axvline(100, color=GREY, linewidth=0.8)
    place = axes.get_yaxis_transform()
    speeds = []
    for height, (case, row) in enumerate(lines):
        if row is None:
            title = shortened(labels.case(case.best.parameters), 100)
            backing = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}
            axes.text(-0.13, height, title, transform=place, va="center", weight=700, bbox=backing)
        else:
            name = shortened(printable(row.placement), 16)
            axes.text(-0.01, height, name, transform=place, va="center", ha="right")
            axes.text(1.01, height, row.figure_text[:24], transform=place, va="center", color=GREY)
            speeds += _draw(axes, height, case, row, names.index(row.placement))
    margin = max(2, (max(speeds) - min(speeds)) / 4)
    axes.set(xlim=(max(0, min(speeds) - margin), max(speeds) + margin), yticks=[])
    axes.set(ylim=(len(lines) - 0.3, -0.7), xlabel="speed, as a percentage of the best placement's")
    axes.spines.left.set_visible(False)
    caption = "Bars are 95% confidence intervals against the best; faint marks are single repeats."
    if len(cases) > len(shown):
        caption += f" Showing the first {len(shown)} of {len(cases):,} cases."
    return finish(axes, caption)


def _shown_rows(case: PlacementCase) -> list[Row]:
    ranked = [case.best, *case.speedups][:_MOST_PLACEMENTS]
    return ranked if case.baseline in ranked else [*ranked[:-1], case.baseline]


def _draw(axes: Axes, height: int, case: PlacementCase, row: Row, colour: int) -> list[float]:
    """Returns the speeds that must stay in view. A very wide interval may run off the edge."""
    style, best = look(colour), case.best.score(case.best.figure)
    repeats = [100 * math.exp(min(score - best, 3)) for score in row.scores]
    axes.plot(repeats, [height] * len(repeats), "|", color=style["color"], alpha=0.45, ms=9)
    speed = case.speedups[row].inverse() if row in case.speedups else None
    if speed and speed.interval:
        axes.plot([100 * end for end in speed.interval], [height] * 2, color=style["color"])
    axes.plot(100 * speed.ratio if speed else 100, height, **style, markersize=6)
    return repeats
