"""The figure along each numeric axis of a sweep."""

import itertools
from collections.abc import Iterator, Sequence

from matplotlib.axes import Axes

from rankpin.common.formatting import byte_size, prefixed, shortened
from rankpin.common.grouping import grouped
from rankpin.jobs.report.labels import Labels
from rankpin.jobs.report.page import charts
from rankpin.jobs.report.series import Series

_MOST_CURVES = 7
_MOST_TICKS = 7
_LOGARITHMIC_FROM = 30  # the ratio of the highest figure to the lowest


def panels(curves: Sequence[Series]) -> list[list[Series]]:
    """Curves that can share a plot. Every workload and axis gets one before any gets a second."""
    topics = grouped(curves, _topic).values()
    longest_first = sorted(topics, key=lambda topic: -max(len(each.rows) for each in topic))
    rounds = itertools.zip_longest(*map(_split, longest_first))
    return [panel for turn in rounds for panel in turn if panel]


def _topic(curve: Series) -> tuple[object, ...]:
    kind = str(curve.fixed["kind"]).removeprefix("fed-")
    return kind, curve.fixed.get("command"), curve.first.metric.unit, curve.axes


def _split(topic: list[Series]) -> Iterator[list[Series]]:
    if len(topic) <= _MOST_CURVES:
        yield topic
        return
    cases = grouped(topic, lambda each: frozenset((dict(each.fixed) | {"placement": 0}).items()))
    panel: list[Series] = []
    for case in cases.values():  # a case's placements stay together
        if panel and len(panel) + len(case) > _MOST_CURVES:
            yield panel
            panel = []
        panel += case[:_MOST_CURVES]
    yield panel


def scaling_chart(panel: Sequence[Series], labels: Labels) -> charts.Chart:
    (axis,), metric = panel[0].axes, panel[0].first.metric
    figures = [figure for curve in panel for row in curve.rows.values() for figure in row.figures]
    divisor, unit = prefixed(max(figures), metric.unit)
    fixed = panel[0].fixed
    shared = {name for name in fixed if all(each.fixed.get(name) == fixed[name] for each in panel)}
    axes = charts.canvas()
    entries = [
        (_draw(axes, curve, divisor, index), labels.point(curve.fixed, without=shared))
        for index, curve in enumerate(panel)
    ]
    if len(panel) == 1:
        entries = [(entries[0][0], "measured")]
    low, high = min(figures) / divisor, max(figures) / divisor
    adds_up = axis == "nodes" and bool(metric.work)  # more ranks may only divide a node
    if adds_up:
        places = [x for (x,) in panel[0].rows]
        ideal = [panel[0].first.figure / divisor * x / places[0] for x in places]
        (line,) = axes.plot(places, ideal, ":", color=charts.GREY)
        entries.append((line, "linear"))
        high = max(high, ideal[-1])
    if adds_up or high / low >= _LOGARITHMIC_FROM:
        axes.set(yscale="log", ylim=(low / 1.5, high * 1.5))
        charts.mark_decades(axes.yaxis, low / 1.5, high * 1.5)
    else:
        axes.set_ylim(0, high * 1.08)
    _mark_sizes(axes, panel)
    better = "higher" if metric.higher_is_better else "lower"
    name = axis.replace("ranks_per_node", "ranks per node").removeprefix("env.")
    axes.set_xlabel(shortened(name, 50))
    axes.set_ylabel(f"{shortened(unit, 24) or 'figure'} ({better} is better)")
    charts.legend_below(axes, entries)
    return charts.finish(axes, labels.point(fixed, without=fixed.keys() - shared - {"kind"}))


def _draw(axes: Axes, curve: Series, divisor: float, index: int) -> object:
    """A line, in a band from the slowest repeat to the fastest."""
    thinned = list(curve.rows.items())[:: len(curve.rows) // 500 + 1]
    places, rows = [x for (x,), _ in thinned], [row for _, row in thinned]
    style = charts.look(index)
    band = [[end(row.figures) / divisor for row in rows] for end in (min, max)]
    axes.fill_between(places, band[0], band[1], color=style["color"], alpha=0.18, linewidth=0)
    figures = [row.figure / divisor for row in rows]
    return axes.plot(places, figures, **style, markevery=len(rows) // 30 + 1)[0]


def _mark_sizes(axes: Axes, panel: Sequence[Series]) -> None:
    """Ticks at measured values, far enough apart to be read."""
    places = sorted({x for curve in panel for (x,) in curve.rows})
    gap = (places[-1] / places[0]) ** (1 / (_MOST_TICKS + 1))
    ticks = places[:1]
    for place in places:
        if place >= ticks[-1] * gap:
            ticks.append(place)
    in_bytes = panel[0].axes == ("size",) and panel[0].fixed["kind"] != "command"
    axes.set_xscale("log")
    charts.mark(axes.xaxis, ticks, [byte_size(int(t)) if in_bytes else f"{t:,g}" for t in ticks])
