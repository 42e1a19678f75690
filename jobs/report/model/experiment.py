"""Series as Extra-P takes them: JSON Lines, in which every callpath has the same coordinates."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from rankpin.common.grouping import grouped
from rankpin.jobs.report.labels import Labels
from rankpin.jobs.report.roofline import call_seconds
from rankpin.jobs.report.rows import Row
from rankpin.jobs.report.series import NumericRow, Series, along, curves, varying

LEAST_VALUES = 5  # on each axis, for Extra-P to fit a law
_MOST_AXES = 3


def choose_series(families: Sequence[Sequence[NumericRow]]) -> list[Series]:
    return [series for family in families for series in _series_of(family)]


def _series_of(family: Sequence[NumericRow]) -> list[Series]:
    """Whole grids over the axes that are long enough, else curves, else what can be exported."""
    if 0 < len(axes := varying(family, LEAST_VALUES)) <= _MOST_AXES:
        grids = along(axes, family)
        if all(map(can_be_fitted, grids)):
            return grids
    found = curves([family])
    longest = max(found, key=lambda series: len(series.rows), default=None)
    return [s for s in found if can_be_fitted(s) or (longest and s.axes == longest.axes)]


def can_be_fitted(series: Series) -> bool:
    lengths = [len(set(values)) for values in zip(*series.rows, strict=True)]
    return min(lengths) >= LEAST_VALUES and math.prod(lengths) == len(series.rows)


def metric_name(series: Series) -> str:
    metric = series.first.metric
    return "time" if metric.work or metric.unit == "s" else metric.unit or "figure"


def value(row: Row, figure: float) -> float:
    """A rate is modelled as the time of one call; any other figure as it is."""
    return call_seconds(row, figure) if row.metric.work else figure


def name_callpaths(series: Sequence[Series], labels: Labels) -> dict[Series, str]:
    names, seen = {}, Counter[str]()
    for each in series:
        name = labels.point(each.fixed).replace("->", "→")  # Extra-P's separator of callees
        seen[name] += 1
        names[each] = name if seen[name] == 1 else f"{name} ({seen[name]})"
    return names


def by_grid(series: Sequence[Series]) -> list[list[Series]]:
    """Those that can share a file, the most measurements first."""
    grids = grouped(series, lambda each: (each.axes, tuple(each.rows))).values()
    return sorted(grids, key=lambda grid: -len(grid) * len(grid[0].rows))


def json_lines(callpaths: Mapping[Series, str]) -> str:
    def lines() -> Iterator[dict[str, object]]:
        for series, callpath in callpaths.items():
            for coordinates, row in series.rows.items():
                yield {
                    "params": dict(zip(series.axes, coordinates, strict=True)),
                    "callpath": callpath,
                    "metric": metric_name(series),
                    "value": [value(row, figure) for figure in row.figures],
                }

    return "".join(json.dumps(line) + "\n" for line in lines())
