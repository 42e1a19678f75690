"""Speeds beside the best one's, each with its interval and its repeats."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from matplotlib.axes import Axes

from rankpin.common.formatting import printable, shortened
from rankpin.jobs.report.labels import Labels
from rankpin.jobs.report.page.charts import GREY, Chart, canvas, finish, look
from rankpin.jobs.report.placements import PlacementCase
from rankpin.jobs.report.ranking import Ranking
from rankpin.jobs.report.rows import Row
from rankpin.jobs.report.statistics import Speedup

_MOST_CASES, _MOST_PLACEMENTS = 8, 8
_MOST_PROBLEMS, _MOST_CONFIGURATIONS = 4, 12
_LINE_INCHES, _CHARACTER_INCHES, _WIDTH_INCHES = 0.2, 0.066, 8.2
_FASTEST_IN_VIEW = 130  # percent of the best
_COLOURS = {"best": 2, "tied": 0, "unclear": 4, "slower": 6}  # see charts.look
_CAPTION = "Bars are 95% confidence intervals against the best; faint marks are single repeats."


@dataclass(frozen=True)
class _Panel:
    title: str
    lines: Sequence[tuple[Row, str, int]]  # with a name and a colour each, the best first
    speedups: Mapping[Row, Speedup]  # of the best
    remarks: Mapping[Row, str] = field(default_factory=dict)


def placement_chart(cases: Sequence[PlacementCase], labels: Labels) -> Chart:
    shown = cases[:_MOST_CASES]
    names = list(dict.fromkeys(row.placement for case in shown for row in case.rows))
    panels = []
    for case in shown:
        rows = _first([case.best, *case.speedups], _MOST_PLACEMENTS, [case.baseline])
        lines = [(row, printable(row.placement), names.index(row.placement)) for row in rows]
        panels.append(_Panel(labels.case(case.best.parameters), lines, case.speedups))
    cut = f" Showing the first {len(shown)} of {len(cases):,} cases." if cases[len(shown) :] else ""
    return _chart(panels, "placement", _CAPTION + cut)


def ranking_chart(rankings: Sequence[Ranking], labels: Labels) -> Chart | None:
    panels, left_out = [], len(rankings) > _MOST_PROBLEMS
    for ranking in rankings[:_MOST_PROBLEMS]:
        positive = [row for row in ranking.rows if row.positive]
        finalists = list(ranking.speedups) if ranking.raced else []
        lines = [
            (row, labels.configuration(row.point), _COLOURS[ranking.standing(row)])
            for row in _first(positive, _MOST_CONFIGURATIONS, finalists)
        ]
        left_out |= len(lines) < len(ranking.rows)
        if ranking.best.positive:
            remarks = {row: _remark(row, ranking) for row, _, _ in lines}
            title = labels.problem(ranking.best.point)
            panels.append(_Panel(title, lines, ranking.speedups, remarks))
    cut = " The table of all points has the rest." if left_out else ""
    return _chart(panels, "configuration", _CAPTION + cut) if panels else None


def _remark(row: Row, ranking: Ranking) -> str:
    if row.oversubscribed:
        return "oversubscribed"
    return "" if ranking.standing(row) == "slower" else ranking.standing(row)


def _first(rows: Sequence[Row], count: int, always: Sequence[Row]) -> list[Row]:
    others = [row for row in rows if row not in always][: count - len(always)]
    return [row for row in rows if row in always or row in others]


def _chart(panels: Sequence[_Panel], noun: str, caption: str) -> Chart:
    names = {row: shortened(name, 60) for panel in panels for row, name, _ in panel.lines}
    gutter = _CHARACTER_INCHES * max(map(len, names.values())) + 0.2
    width, count = _WIDTH_INCHES - gutter, sum(1 + len(panel.lines) for panel in panels)
    axes = canvas(width, _LINE_INCHES * count)
    axes.axvline(100, color=GREY, linewidth=0.8)
    place: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "va": "center"}
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}
    speeds, heights = [], iter(range(count))
    for panel in panels:
        title = shortened(panel.title, 100)
        axes.text(-gutter / width, next(heights), title, weight="bold", bbox=backing, **place)
        for (row, _, colour), height in zip(panel.lines, heights, strict=False):
            axes.text(-0.01, height, names[row], ha="right", **place)
            figure = ", ".join(filter(None, [row.figure_text[:24], panel.remarks.get(row)]))
            axes.text(1.01, height, figure, color=GREY, **place)
            speeds += _draw(axes, height, panel, row, colour)
    margin = max(2, (max(speeds) - min(speeds)) / 8)
    axes.set(xlim=(max(0, min(speeds) - margin), max(speeds) + margin), yticks=[])
    axes.set(ylim=(count - 0.3, -0.7), xlabel=f"speed, as a percentage of the best {noun}'s")
    axes.spines.left.set_visible(False)
    return finish(axes, caption)


def _draw(axes: Axes, height: int, panel: _Panel, row: Row, colour: int) -> list[float]:
    """Returns the speeds that must stay in view. A wide interval or a wild repeat need not."""
    style, best = look(colour), panel.lines[0][0]
    repeats = [100 * math.exp(min(score - best.score(best.figure), 3)) for score in row.scores]
    axes.plot(repeats, [height] * len(repeats), "|", color=style["color"], alpha=0.45, ms=9)
    speed = panel.speedups[row].inverse() if row in panel.speedups else None
    if speed and speed.interval:
        axes.plot([100 * end for end in speed.interval], [height] * 2, color=style["color"])
    centre = 100 * (speed.ratio if speed else row.speed_beside(best))
    axes.plot(centre, height, **style, ms=6)
    return [centre, *(min(each, _FASTEST_IN_VIEW) for each in repeats)]
