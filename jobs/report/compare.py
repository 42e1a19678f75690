"""Two sweeps, point by point: did anything get slower beyond noise?"""

import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from rankpin.common import formats
from rankpin.common.errors import RankpinError
from rankpin.common.formatting import change, counted, listed, percent, printable
from rankpin.jobs.report.report import SweepReport, gpu_names_of, software_of
from rankpin.jobs.report.rows import Row
from rankpin.jobs.report.statistics import (
    Contrast,
    Speedup,
    estimate_speedups,
    estimate_unadjusted,
    moments,
)

DEFAULT_THRESHOLD = 0.02  # a machine drifts by about this between days, which repeats cannot show

_WIDEST_SAME = 4  # the ratio of an interval's ends, past which it is no evidence of sameness

Verdict = Literal["slower", "failed", "unfinished", "suspect", "unknown", "faster", "same"]
_WORST_FIRST = get_args(Verdict)


@dataclass(frozen=True)
class Change:
    before: Row
    after: Row
    verdict: Verdict
    speedup: Speedup | None = None

    @property
    def judged_by_samples(self) -> bool:
        once = len(self.before.figures) == len(self.after.figures) == 1
        return once and bool(self.speedup and self.speedup.interval)


@dataclass(frozen=True)
class Comparison:
    changes: list[Change]  # the worst first
    only_before: int  # points that the second sweep does not list
    only_after: int  # points that the first did not measure
    threshold: float
    changed: dict[str, tuple[list[str], list[str]]]  # versions and GPU models

    @property
    def tally(self) -> Counter[Verdict]:
        return Counter(change.verdict for change in self.changes)

    @property
    def regressed(self) -> bool:
        return any(change.verdict in ("slower", "failed") for change in self.changes)

    @property
    def overall(self) -> float | None:
        """The geometric mean of the ratios of speeds."""
        ratios = [change.speedup.ratio for change in self.changes if change.speedup]
        return statistics.geometric_mean(ratios) if ratios else None

    @property
    def resolution(self) -> float | None:
        """The largest slowdown that the median unflagged point leaves possible."""
        same = [change.speedup for change in self.changes if change.verdict == "same"]
        bounds = [each.interval[0] for each in same if each and each.interval]
        return 1 - statistics.median(bounds) if bounds else None

    @property
    def headline(self) -> str:
        tally = self.tally
        if self.regressed:
            verdict = "B is worse than A"
        elif tally["unfinished"] or tally["unknown"] == tally.total():
            verdict = "No verdict"
        else:
            verdict = "No slowdown beyond noise"
        counts = ", ".join(f"{count:,} {each}" for each, count in tally.items())
        return f"{verdict}: of {counted(tally.total(), 'point')}, {counts}"

    def details(self) -> Iterator[str]:
        if self.overall:
            yield f"Speed changed by {change(self.overall)} in the geometric mean."
        if (resolution := self.resolution) and resolution > self.threshold:
            yield f"Noise could hide a slowdown of {percent(resolution)} in a typical point."
        if suspects := self.tally["suspect"]:
            yield (
                f"{counted(suspects, 'suspect point')} may be slower, though chance makes about one"
                " point in 20 look so. More repeats would settle it."
            )
        for name, versions in self.changed.items():
            old, new = (listed(each) or "none" for each in versions)
            yield printable(f"{name} changed from {old} to {new}.")

    def to_json(self) -> dict[str, Any]:
        return {
            "format": formats.OUTPUT.version,
            "regressed": self.regressed,
            "threshold": self.threshold,
            "overall_speedup": self.overall,
            "only_before": self.only_before,
            "only_after": self.only_after,
            "changed": {name: {"before": a, "after": b} for name, (a, b) in self.changed.items()},
            "points": [_change_to_json(change) for change in self.changes],
        }


def compare(
    before: SweepReport, after: SweepReport, threshold: float = DEFAULT_THRESHOLD
) -> Comparison:
    measured = {key: row for key, row in _each_figure(before).items() if row.figures}
    judged = _each_figure(after)
    pairs = [(measured[key], row) for key, row in judged.items() if key in measured]
    if not pairs:
        raise RankpinError(
            f"{before.sweep.folder.path} has measured no point that {after.sweep.folder.path}"
            " lists; run the same sweep file into both"
        )
    comparable = [(old, new) for old, new in pairs if old.positive and new.positive]
    contrasts = [_contrast(*pair) for pair in comparable]
    speedups = dict(zip(comparable, estimate_speedups(contrasts), strict=True))
    hints = dict(zip(comparable, estimate_unadjusted(contrasts), strict=True))
    changes = [_change(*pair, speedups.get(pair), hints.get(pair), threshold) for pair in pairs]
    changes.sort(key=lambda c: (_WORST_FIRST.index(c.verdict), c.speedup.ratio if c.speedup else 0))
    left_over = len(measured) - len(pairs), len(judged) - len(pairs)
    return Comparison(changes, *left_over, threshold, _differing(pairs))


def _each_figure(report: SweepReport) -> dict[tuple[str, str], Row]:
    """A command's further figures are judged as points of their own."""
    return {
        (row.point.id, name): each
        for row in report.rows
        for name, each in {"": row, **row.further}.items()
    }


def _differing(pairs: Sequence[tuple[Row, Row]]) -> dict[str, tuple[list[str], list[str]]]:
    """Among points that ran in both: a library that only the others loaded has not changed."""
    ran = [(old, new) for old, new in pairs if new.records]
    sides = ([record for pair in ran for record in pair[side].records] for side in (0, 1))
    old, new = ({"GPU": gpu_names_of(records), **software_of(records)} for records in sides)
    both = {name: (old.get(name, []), new.get(name, [])) for name in old | new}
    return {name: pair for name, pair in both.items() if set(pair[0]) != set(pair[1])}


def _contrast(before: Row, after: Row) -> Contrast:
    contrast = Contrast.between(before.scores, after.scores)
    if contrast.freedom:
        return contrast
    # One launch each. All that can stand in for their noise is that of their samples, undivided.
    spans = [[f for f in row.records[0].figures() if f > 0] for row in (before, after)]
    freedom = sum(len(figures) - 1 for figures in spans)
    squares = sum(moments([math.log(figure) for figure in figures])[1] for figures in spans)
    return contrast._replace(variance=squares / max(freedom, 1), freedom=freedom)


def _change(
    before: Row, after: Row, speedup: Speedup | None, hint: Speedup | None, threshold: float
) -> Change:
    verdict = _verdict(before, after, speedup, threshold)
    if verdict == "same" and _is_slowdown(hint, threshold):
        verdict = "suspect"
    return Change(before, after, verdict, speedup)


def _is_slowdown(speedup: Speedup | None, threshold: float) -> bool:
    return speedup is not None and speedup.slower and speedup.ratio <= 1 - threshold


def _verdict(before: Row, after: Row, speedup: Speedup | None, threshold: float) -> Verdict:
    if after.result.failure and not before.result.failure:
        return "failed"
    if _is_slowdown(speedup, threshold):
        return "slower"
    if after.result.status in ("pending", "partial"):
        return "unfinished"
    if speedup is None:
        return _verdict_without_ratios(before, after) if after.figures else "failed"
    low, high = speedup.interval or (0, math.inf)
    if high > _WIDEST_SAME * low and not (speedup.faster or speedup.slower):
        return "unknown"
    return "faster" if speedup.faster and speedup.ratio >= 1 + threshold else "same"


def _verdict_without_ratios(before: Row, after: Row) -> Verdict:
    """A user's figure may be zero or less, but a change to or from that is still plain."""
    for low, high in ((before, after), (after, before)):
        if high.positive and max(low.figures) <= 0:
            return "faster" if (high is after) == before.metric.higher_is_better else "slower"
    return "same" if len({*before.figures, *after.figures}) == 1 else "unknown"


def _change_to_json(change: Change) -> dict[str, Any]:
    return {
        "id": change.before.point.id,
        "parameters": change.before.parameters,
        "verdict": change.verdict,
        "before": change.before.figure,
        "after": change.after.figure if change.after.figures else None,
        "figure_unit": change.before.metric.unit,
        **(change.speedup.to_json() if change.speedup else {"speedup": None, "interval": None}),
    }
