"""What placement was worth: in each case, the best one against each of the others."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from rankpin.common.grouping import grouped
from rankpin.jobs.report.ranking import rank_each
from rankpin.jobs.report.rows import Row
from rankpin.jobs.report.statistics import Speedup


@dataclass(frozen=True)
class PlacementCase:
    """Points that differ only in their placement."""

    rows: tuple[Row, ...]  # in the sweep's order
    best: Row  # by its figure, which may be by chance
    speedups: Mapping[Row, Speedup]  # of the best over each other row, the runner-up first

    @property
    def has_intervals(self) -> bool:
        return any(speedup.interval for speedup in self.speedups.values())

    @cached_property
    def beaten(self) -> list[Row]:
        return [row for row, speedup in self.speedups.items() if speedup.faster]

    @property
    def tied(self) -> list[Row]:
        """Those that noise could put ahead of the best."""
        return [row for row, speedup in self.speedups.items() if not speedup.faster]

    @cached_property
    def unbound(self) -> Row | None:
        return next((row for row in self.rows if row.point.config.planner_arguments is None), None)

    @property
    def baseline(self) -> Row:
        """What the gain is stated against: unbound ranks if beaten, else the nearest beaten."""
        candidates = self.beaten or self.tied
        return self.unbound if self.unbound in candidates and self.unbound else candidates[0]

    @property
    def gain(self) -> Speedup:
        return self.speedups[self.baseline]

    @property
    def worth_binding(self) -> bool:
        """False where unbound ranks did as well as any, though some binding may have done worse."""
        return bool(self.beaten) and self.unbound in (None, *self.beaten)

    @property
    def noisy(self) -> bool:
        """So much that the size of the gain means little, even where its sign is sure."""
        low, high = self.gain.interval or (1, 1)
        return (self.best.noisy or self.baseline.noisy) and high > 2 * low

    @property
    def oversubscribed(self) -> bool:
        """Under every placement, so that the case shows contention and not what binding does."""
        return all(row.oversubscribed for row in self.rows)


def compare_placements(rows: Iterable[Row]) -> list[PlacementCase]:
    """Every case measured under several placements, the surest and largest gains first."""
    alike = grouped((row for row in rows if row.positive), lambda row: row.apart_from("placement"))
    groups = [group for group in alike.values() if len(group) > 1]
    cases = [
        PlacementCase(tuple(group), ranking.best, ranking.speedups)
        for group, ranking in zip(groups, rank_each(groups), strict=True)
    ]
    return sorted(cases, key=_importance, reverse=True)


def _importance(case: PlacementCase) -> tuple[float, ...]:
    gain = case.gain
    size = gain.interval[0] if gain.faster and gain.interval else gain.ratio
    return (
        not case.oversubscribed,
        case.worth_binding,
        gain.faster,
        not case.noisy,
        case.has_intervals,
        size,
    )
