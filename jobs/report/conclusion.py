"""What a sweep says of placement, or else of its hardware."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from rankpin.common.formatting import change, counted, listed, percent, printable
from rankpin.jobs.report.labels import Labels, interval
from rankpin.jobs.report.placements import PlacementCase
from rankpin.jobs.report.rows import Row
from rankpin.jobs.report.stragglers import RankSpeeds, Straggler, suspect_note


@dataclass(frozen=True)
class Conclusion:
    verdict: Literal["gain", "no-gain", "no-difference", "unknown"]  # on placement
    headline: str
    details: tuple[str, ...] = ()
    command: str | None = None  # applies the best configuration of the problem in question


def on_placement(cases: Sequence[PlacementCase], labels: Labels) -> Conclusion:
    cases = [case for case in cases if not case.oversubscribed] or cases
    if not cases[0].has_intervals:
        advice = "One launch of each cannot show the noise between launches. Three repeats can."
        return Conclusion("unknown", "Too few repeats to tell placement from noise", (advice,))
    if not cases[0].beaten:
        return _no_difference([case for case in cases if case.has_intervals], labels)
    return _difference(cases, labels)


def on_hardware(
    rows: Sequence[Row], rank_speeds: Sequence[RankSpeeds], stragglers: Sequence[Straggler]
) -> Conclusion:
    """A sweep that compares no placements, as for acceptance, leads with its slow hardware."""
    measured = sum(bool(row.figures) for row in rows)
    if not measured:
        return Conclusion("unknown", "No point has been measured")
    if stragglers:
        slowest = stragglers[0]
        lag = f"{slowest.name} is {percent(1 - slowest.speed.ratio)} slower than the median rank"
        headline = f"{counted(len(stragglers), 'straggler')}: {lag}"
    elif any(speeds.has_intervals for speeds in rank_speeds):
        headline = "No rank or node lags beyond noise"
    else:
        headline = f"Measured {counted(measured, 'point')}"
    return Conclusion("unknown", headline, tuple(filter(None, [suspect_note(rank_speeds)])))


def why_no_placement(rows: Sequence[Row]) -> str:
    if len({row.placement for row in rows}) == 1:
        return "The sweep has one placement. Add `placement: [auto, none]` to see what it is worth."
    return "No case has positive figures under two placements, so none are compared."


def _no_difference(cases: Sequence[PlacementCase], labels: Labels) -> Conclusion:
    widest = cases[0]
    names = listed(list(dict.fromkeys(_name(row) for each in cases for row in each.rows)))
    details = (
        f"Compared {names} in {counted(len(cases), 'case')}.",
        f"The widest gap, {_name(widest.best)} over {_name(widest.baseline)} on"
        f" {labels.case(widest.best.parameters)}, is {change(widest.gain.ratio)}"
        f" (95% confidence interval {interval(widest.gain)}). More repeats would narrow it.",
    )
    return Conclusion("no-difference", "Placement made no difference beyond noise", details)


def _difference(cases: Sequence[PlacementCase], labels: Labels) -> Conclusion:
    top = cases[0]
    best, baseline = _name(top.best), _name(top.baseline)
    lead = (
        f"{percent(top.gain.ratio - 1)} faster than {baseline}"
        f" (95% confidence interval {interval(top.gain)})"
    )
    details = [
        f"On {labels.case(top.best.parameters)}: {top.best.figure_text} under {best},"
        f" {top.baseline.figure_text} under {baseline}."
    ]
    if top.noisy:
        worst = max(top.best, top.baseline, key=lambda row: row.spread or 0)
        details.append(
            f"The repeats under {_name(worst)} differ by {worst.spread_text},"
            " too much to rely on the size of this gain."
        )
    if top.tied:
        details.append(f"Within noise of {best}: {listed([_name(row) for row in top.tied])}.")
    if top.worth_binding:
        details += _tally(cases) if len(cases) > 1 else ()
        headline = f"{best} is the best placement: {lead}"
        return Conclusion("gain", headline, tuple(details), top.best.command)
    headline = f"No placement beat unbound ranks beyond noise, but {best} is {lead}"
    if top.best is top.unbound:
        headline = f"Unbound ranks did best: {best} is {lead}"
    return Conclusion("no-gain", headline, tuple(details), top.best.command)


def _tally(cases: Sequence[PlacementCase]) -> Iterator[str]:
    won = [case for case in cases if case.worth_binding]
    winners = Counter(_name(case.best) for case in won)
    wins = listed([f"{name} led in {count:,}" for name, count in winners.most_common()])
    what = "Binding paid" if all(case.unbound for case in cases) else "Placement mattered"
    yield f"{what} in {len(won):,} of {len(cases):,} cases: {wins}."
    if len(won) > 2:
        median = change(statistics.median(case.gain.ratio for case in won))
        yield f"Their median gain is {median}; the one above is the top, which chance flatters."


def _name(row: Row) -> str:
    return printable(row.placement)
