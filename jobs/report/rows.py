"""A point's records, reduced to one figure and its spread."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Self

from rankpin.common.formatting import percent, quantity
from rankpin.jobs.report.statistics import moments
from rankpin.jobs.sweep.folder import PointResult
from rankpin.jobs.sweep.points import Point, Scalar
from rankpin.jobs.sweep.records import Record
from rankpin.kernels.workloads.metric import Ceilings, Metric

_NO_METRIC = Metric("", higher_is_better=True)


@dataclass(frozen=True, eq=False)
class Row:
    result: PointResult
    parameters: Mapping[str, Scalar]
    records: tuple[Record, ...]  # the repeats that succeeded
    figures: tuple[float, ...]  # one for each of them
    metric: Metric
    figure: float  # their geometric mean, or plain mean unless all are positive; NaN for none

    @classmethod
    def of(cls, result: PointResult) -> Self:
        records = tuple(result.measured)
        figures = tuple(record.figure for record in records)
        metric = (records and records[0].metric) or _NO_METRIC
        return cls(result, result.point.parameters, records, figures, metric, _centre(figures))

    @property
    def point(self) -> Point:
        return self.result.point

    @property
    def placement(self) -> str:
        return self.point.config.placement.name

    @property
    def positive(self) -> bool:
        """Whether it has figures that ratios can be taken of. A user's own may be zero or less."""
        return bool(self.figures) and min(self.figures) > 0

    def score(self, figure: float) -> float:
        """The logarithm of a speed, up to a constant."""
        return math.log(figure) if self.metric.higher_is_better else -math.log(figure)

    @property
    def scores(self) -> list[float]:
        return [self.score(figure) for figure in self.figures]

    @property
    def spread(self) -> float | None:
        """The standard deviation between repeats, as a share of the figure."""
        if len(self.figures) < 2 or not self.figure:
            return None
        _, squares = moments([figure / self.figure for figure in self.figures])
        spread = math.sqrt(squares / (len(self.figures) - 1))
        return spread if math.isfinite(spread) else None

    @property
    def ceilings(self) -> Ceilings | None:
        return next((record.ceilings for record in self.records if record.ceilings), None)

    @property
    def device(self) -> str:
        """Of a built-in workload that has flops."""
        return str(self.parameters.get("device", "gpu"))

    @property
    def figure_text(self) -> str:
        return quantity(self.figure, self.metric.unit) if self.figures else ""

    @property
    def spread_text(self) -> str:
        return "" if (spread := self.spread) is None else f"±{percent(spread)}"

    def apart_from(self, *names: str) -> Hashable:
        """Equal for rows that differ only in the named parameters."""
        return frozenset(item for item in self.parameters.items() if item[0] not in names)


def _centre(figures: tuple[float, ...]) -> float:
    if len(set(figures)) < 2:
        return figures[0] if figures else math.nan
    if min(figures) > 0:
        return math.exp(sum(map(math.log, figures)) / len(figures))
    return sum(figure / len(figures) for figure in figures)
