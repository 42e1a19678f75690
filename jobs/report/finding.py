"""The sentence that a report leads with."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from rankpin.common.formatting import change, counted, listed, percent, printable
from rankpin.jobs.report.labels import Labels, interval
from rankpin.jobs.report.placements import Contest
from rankpin.jobs.report.rows import Row
from rankpin.jobs.report.stragglers import Pace, Straggler, doubt


@dataclass(frozen=True)
class Finding:
    verdict: Literal["gain", "no-gain", "no-difference", "unknown"]  # on placement
    headline: str
    details: tuple[str, ...] = ()
    command: str | None = None  # applies the best placement


def placement_finding(contests: Sequence[Contest], labels: Labels) -> Finding:
    if not contests[0].judged:
        advice = "One launch of each cannot show the noise between launches. Set `repeats: 3`."
        return Finding("unknown", "Too few repeats to tell placement from noise", (advice,))
    if not contests[0].beaten:
        return _no_difference([contest for contest in contests if contest.judged], labels)
    return _difference(contests, labels)


def finding_without_placements(
    rows: Sequence[Row], paces: Sequence[Pace], stragglers: Sequence[Straggler]
) -> Finding:
    """A sweep that compares no placements, as for acceptance, leads with its slow hardware."""
    measured = sum(bool(row.figures) for row in rows)
    if not measured:
        return Finding("unknown", "No point has been measured")
    if stragglers:
        slowest = stragglers[0]
        lag = f"{slowest.name} is {percent(1 - slowest.speed.ratio)} slower than the median rank"
        headline = f"{counted(len(stragglers), 'straggler')}: {lag}"
    elif any(pace.judged for pace in paces):
        headline = "No rank or node lags beyond noise"
    else:
        headline = f"Measured {counted(measured, 'point')}"
    why = "No case has positive figures under two placements, so none are compared."
    if len({row.placement for row in rows}) == 1:
        why = "The sweep has one placement. Add `placement: [auto, none]` to see what it is worth."
    return Finding("unknown", headline, (*filter(None, [doubt(paces)]), why))


def _no_difference(contests: Sequence[Contest], labels: Labels) -> Finding:
    widest = contests[0]
    names = listed(list(dict.fromkeys(_name(row) for each in contests for row in each.rows)))
    details = (
        f"Compared {names} in {counted(len(contests), 'case')}.",
        f"The widest gap, {_name(widest.best)} over {_name(widest.baseline)} on"
        f" {labels.case(widest.best.parameters)}, is {change(widest.gain.ratio)}"
        f" (95% confidence interval {interval(widest.gain)}). More repeats would narrow it.",
    )
    return Finding("no-difference", "Placement made no difference beyond noise", details)


def _difference(contests: Sequence[Contest], labels: Labels) -> Finding:
    top = contests[0]
    best, baseline = _name(top.best), _name(top.baseline)
    lead = (
        f"{percent(top.gain.ratio - 1)} faster than {baseline}"
        f" (95% confidence interval {interval(top.gain)})"
    )
    details = [
        f"On {labels.case(top.best.parameters)}: {top.best.figure_text} under {best},"
        f" {top.baseline.figure_text} under {baseline}."
    ]
    if top.level:
        details.append(f"Within noise of {best}: {listed([_name(row) for row in top.level])}.")
    if top.worth_binding:
        details += _tally(contests) if len(contests) > 1 else ()
        return Finding("gain", f"{best} is the best placement: {lead}", tuple(details), top.command)
    headline = f"No placement beat unbound ranks beyond noise, but {best} is {lead}"
    if top.best is top.unbound:
        headline = f"Unbound ranks did best: {best} is {lead}"
    return Finding("no-gain", headline, tuple(details), top.command)


def _tally(contests: Sequence[Contest]) -> Iterator[str]:
    won = [contest for contest in contests if contest.worth_binding]
    winners = Counter(_name(contest.best) for contest in won)
    wins = listed([f"{name} led in {count:,}" for name, count in winners.most_common()])
    what = "Binding paid" if all(contest.unbound for contest in contests) else "Placement mattered"
    yield f"{what} in {len(won):,} of {len(contests):,} cases: {wins}."
    if len(won) > 2:
        median = change(statistics.median(contest.gain.ratio for contest in won))
        yield f"Their median gain is {median}; the one above is the top, which chance flatters."


def _name(row: Row) -> str:
    return printable(row.placement)
