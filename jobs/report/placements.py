"""What placement was worth: in each case, the best one against each of the others."""

import math
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from rankpin.common.grouping import grouped
from rankpin.jobs.report.rows import Row
from rankpin.jobs.report.statistics import Contrast, Speedup, estimate_speedups
from rankpin.jobs.sweep.file.command import program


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
    def command(self) -> str:
        """Starts a program the way that the best point's ranks were started."""
        point = self.best.point
        config = point.config
        words = program(point) if point.workload.kind == "command" else ["PROGRAM"]
        env = dict(config.env)
        if config.planner_arguments is None:
            launch = list(self.best.records[0].launch)
            if config.threads:
                env.setdefault("OMP_NUM_THREADS", str(config.threads))
        else:
            layout = ["-N", str(config.nodes), "-n", str(config.ranks)]
            launch = ["rankpin", "run", *layout, *config.planner_arguments, "--"]
        variables = [f"{name}={shlex.quote(value)}" for name, value in env.items()]
        return " ".join([*variables, shlex.join([*launch, *words])])


def compare_placements(rows: Iterable[Row]) -> list[PlacementCase]:
    """Every case measured under several placements, the surest and largest gains first."""
    alike = grouped((row for row in rows if row.positive), lambda row: row.apart_from("placement"))
    groups = [group for group in alike.values() if len(group) > 1]
    rankings = [sorted(group, key=lambda row: -row.score(row.figure)) for group in groups]
    contrasts = [_paired_contrast(best, other) for best, *others in rankings for other in others]
    # The best is known only afterwards, so every pair had its chance to look different.
    pairs = sum(math.comb(len(group), 2) for group in groups)
    speedups = iter(estimate_speedups(contrasts, chosen_from=pairs))
    cases = [
        PlacementCase(tuple(group), best, {other: next(speedups) for other in others})
        for group, (best, *others) in zip(groups, rankings, strict=True)
    ]
    return sorted(cases, key=_importance, reverse=True)


def _paired_contrast(best: Row, other: Row) -> Contrast:
    """Repeats of one number ran side by side, so pairing them cancels drift."""
    ours, theirs = (
        {record.repeat: score for record, score in zip(row.records, row.scores, strict=True)}
        for row in (best, other)
    )
    differences = [score - theirs[repeat] for repeat, score in ours.items() if repeat in theirs]
    return Contrast.paired(differences or [best.score(best.figure) - other.score(other.figure)])


def _importance(case: PlacementCase) -> tuple[bool, bool, bool, float]:
    gain = case.gain
    size = gain.interval[0] if gain.faster and gain.interval else gain.ratio
    return case.worth_binding, gain.faster, case.has_intervals, size
