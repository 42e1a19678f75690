"""What placement was worth: in each case, the best one against each of the others."""

import math
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from rankpin.common.grouping import grouped
from rankpin.jobs.report.rows import Row
from rankpin.jobs.report.statistics import Contrast, Speedup, judge
from rankpin.jobs.sweep.file.command import program


@dataclass(frozen=True)
class Contest:
    """Points that differ only in their placement."""

    rows: tuple[Row, ...]  # in the sweep's order
    best: Row  # by its figure, which may be by chance
    leads: Mapping[Row, Speedup]  # of the best over each other row, the runner-up first

    @property
    def judged(self) -> bool:
        return any(lead.interval for lead in self.leads.values())

    @cached_property
    def beaten(self) -> list[Row]:
        return [row for row, lead in self.leads.items() if lead.faster]

    @property
    def level(self) -> list[Row]:
        """Those that noise could put ahead of the best."""
        return [row for row, lead in self.leads.items() if not lead.faster]

    @cached_property
    def unbound(self) -> Row | None:
        return next((row for row in self.rows if row.point.setting.planner_arguments is None), None)

    @property
    def baseline(self) -> Row:
        """What the gain is stated against: unbound ranks if beaten, else the nearest beaten."""
        candidates = self.beaten or self.level
        return self.unbound if self.unbound in candidates and self.unbound else candidates[0]

    @property
    def gain(self) -> Speedup:
        return self.leads[self.baseline]

    @property
    def worth_binding(self) -> bool:
        """False where unbound ranks did as well as any, though some binding may have done worse."""
        return bool(self.beaten) and self.unbound in (None, *self.beaten)

    @property
    def command(self) -> str:
        """Starts a program the way that the best point's ranks were started."""
        point = self.best.point
        setting = point.setting
        words = program(point) if point.workload.kind == "command" else ["PROGRAM"]
        env = dict(setting.env)
        if setting.planner_arguments is None:
            launch = list(self.best.records[0].launch)
            if setting.threads:
                env.setdefault("OMP_NUM_THREADS", str(setting.threads))
        else:
            layout = ["-N", str(setting.nodes), "-n", str(setting.ranks)]
            launch = ["rankpin", "run", *layout, *setting.planner_arguments, "--"]
        variables = [f"{name}={shlex.quote(value)}" for name, value in env.items()]
        return " ".join([*variables, shlex.join([*launch, *words])])


def find_contests(rows: Iterable[Row]) -> list[Contest]:
    """Every case measured under several placements, the surest and largest gains first."""
    cases = grouped((row for row in rows if row.positive), lambda row: row.apart_from("placement"))
    fields = [field for field in cases.values() if len(field) > 1]
    rankings = [sorted(field, key=lambda row: -row.score(row.figure)) for field in fields]
    contrasts = [_lead(best, other) for best, *others in rankings for other in others]
    # The best is known only afterwards, so every pair had its chance to look different.
    leads = iter(judge(contrasts, chosen_from=sum(math.comb(len(field), 2) for field in fields)))
    contests = [
        Contest(tuple(field), best, {other: next(leads) for other in others})
        for field, (best, *others) in zip(fields, rankings, strict=True)
    ]
    return sorted(contests, key=_importance, reverse=True)


def _lead(best: Row, other: Row) -> Contrast:
    """Repeats of one number ran side by side, so pairing them cancels drift."""
    ours, theirs = (
        {record.repeat: score for record, score in zip(row.records, row.scores, strict=True)}
        for row in (best, other)
    )
    differences = [score - theirs[repeat] for repeat, score in ours.items() if repeat in theirs]
    return Contrast.paired(differences or [best.score(best.figure) - other.score(other.figure)])


def _importance(contest: Contest) -> tuple[bool, bool, bool, float]:
    gain = contest.gain
    size = gain.interval[0] if gain.faster and gain.interval else gain.ratio
    return contest.worth_binding, gain.faster, contest.judged, size
