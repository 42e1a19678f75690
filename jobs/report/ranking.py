"""The configurations of each problem, from the fastest to the slowest."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from rankpin.common.grouping import grouped
from rankpin.jobs.report.rows import NOISY, Row
from rankpin.jobs.report.statistics import Contrast, Speedup, estimate_speedups
from rankpin.jobs.sweep.search_state import SearchState

# A tie needs an interval that is narrow enough to mean one; otherwise a row is "unclear".
Standing = Literal["best", "tied", "slower", "unclear"]

_WILD = 5  # times the median spread
_WIDEST_TIE = 1.25  # the most by which the best may still be faster than a row that is "tied"


@dataclass(frozen=True, eq=False)
class Ranking:
    """A problem is a workload with its parameters, on a number of nodes."""

    rows: tuple[Row, ...]
    speedups: Mapping[Row, Speedup]  # of the best over each other row whose figures are positive
    raced: Mapping[Row, Standing] | None = None  # where a search's race has decided
    efficiency: float | None = None  # beside the same workload on its fewest nodes

    @property
    def best(self) -> Row:
        return self.rows[0]

    def standing(self, row: Row) -> Standing:
        if row is self.best:
            return "best"
        if self.raced and row in self.raced:
            return self.raced[row]
        if (speedup := self.speedups.get(row)) is None:
            return "slower" if self.best.positive and max(row.figures) <= 0 else "unclear"
        if speedup.interval is None:
            return "unclear"
        if speedup.faster:
            return "slower"
        return "tied" if speedup.interval[1] <= _WIDEST_TIE else "unclear"

    def standing_as(self, standing: Standing) -> list[Row]:
        return [row for row in self.rows if self.standing(row) == standing]

    @cached_property
    def in_doubt(self) -> list[Row]:
        """Those that are unclear, unless each of their repeats was behind all of the best's."""
        best = self.best
        if not best.positive:
            return []
        unclear = [row for row in self.standing_as("unclear") if row.positive]
        if self.raced is not None and not best.noisy:  # unbound ranks vary, and that is no doubt
            unclear = [row for row in unclear if row.point.config.planner_arguments is not None]
        # Of two repeats each, all are behind by chance one time in six.
        floor = min(best.scores) - (math.log(_WIDEST_TIE) if len(best.figures) < 3 else 0)
        return [row for row in unclear if len(row.figures) < 2 or max(row.scores) >= floor]

    @property
    def node_hours(self) -> float | None:
        """Of one run of the best configuration."""
        best = self.best
        seconds = sum(record.seconds for record in best.records) / len(best.records)
        if best.point.workload.is_command and best.metric.unit == "s":
            seconds = best.figure
        return best.point.config.nodes * seconds / 3600 if seconds > 0 else None


def rank_each(groups: Sequence[Sequence[Row]]) -> list[Ranking]:
    """Rank every group of measured rows, with intervals that allow for all the comparisons."""
    ordered = [sorted(group, key=lambda row: row.slowness) for group in groups]
    pairs = [
        (best, row) for best, *rest in ordered for row in rest if best.positive and row.positive
    ]
    # The best is known only afterwards, so every pair had its chance to look different.
    possible = sum(math.comb(len(group), 2) for group in groups)
    # A wild row is judged apart, or it would keep the others from pooling their noise.
    wild = max(NOISY, _WILD * statistics.median([row.spread or 0 for _, row in pairs] or [0]))
    by_row: dict[Row, Speedup] = {}
    for alike in grouped(pairs, lambda pair: (pair[1].spread or 0) > wild).values():
        speedups = estimate_speedups([_contrast(*pair) for pair in alike], chosen_from=possible)
        by_row.update(zip((row for _, row in alike), speedups, strict=True))
    return [
        Ranking(tuple(rows), {row: by_row[row] for row in rows if row in by_row})
        for rows in ordered
    ]


def rank_problems(rows: Iterable[Row]) -> list[Ranking]:
    """A configuration that failed in any repeat is no candidate."""
    sound = (row for row in rows if row.figures and not row.result.failure)
    rankings = rank_each(list(grouped(sound, lambda row: row.point.problem).values()))
    workloads = grouped(rankings, lambda ranking: ranking.best.point.problem[0])
    return [ranking for alike in workloads.values() for ranking in _with_efficiency(alike)]


def rank_search(rows: Iterable[Row], state: SearchState) -> list[Ranking]:
    """The finalists are ranked by their fresh runs, and the others stand as the race left them."""
    sound = [row for row in rows if row.figures and not row.result.failure]
    finalists = [row for row in sound if row.records[0].repeat in state.final]
    if not finalists:
        return [replace(ranking, speedups={}) for ranking in rank_each([sound])] if sound else []
    (final,) = rank_each([finalists])
    winner_stands = any(
        row.point.id == state.winner and final.standing(row) != "slower" for row in finalists
    )
    tied = set(state.tied) if winner_stands else set()
    tie: Standing = "unclear" if final.best.noisy else "tied"
    raced: dict[Row, Standing] = {
        row: tie if row.point.id in tied else "slower" for row in sound if row not in finalists
    }
    others = sorted([*final.rows[1:], *raced], key=lambda row: row.slowness)
    return [Ranking((final.best, *others), final.speedups, raced)]


def _contrast(best: Row, other: Row) -> Contrast:
    """Repeats of one number ran side by side, so pairing them cancels drift."""
    ours, theirs = (
        {record.repeat: score for record, score in zip(row.records, row.scores, strict=True)}
        for row in (best, other)
    )
    differences = [score - theirs[repeat] for repeat, score in ours.items() if repeat in theirs]
    return Contrast.paired(differences or [best.score(best.figure) - other.score(other.figure)])


def _with_efficiency(rankings: list[Ranking]) -> list[Ranking]:
    """One workload's rankings by their nodes. A latency between ranks has no such efficiency."""
    rankings = sorted(rankings, key=lambda ranking: ranking.best.point.config.nodes)
    base = rankings[0].best
    scales = base.point.workload.is_command or base.metric.work
    if len(rankings) < 2 or not scales or not all(each.best.positive for each in rankings):
        return rankings

    def efficiency(row: Row) -> float:
        return row.speed_beside(base) * base.point.config.nodes / row.point.config.nodes

    return [replace(ranking, efficiency=efficiency(ranking.best)) for ranking in rankings]
