"""Ranks, GPUs and nodes that are slower than their peers in the same launch."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from rankpin.common.formatting import percent, printable
from rankpin.common.grouping import grouped
from rankpin.jobs.report.rows import Row
from rankpin.jobs.report.statistics import Contrast, Speedup, judge
from rankpin.jobs.sweep.records import Rank

LEAST_LAG = 0.05  # healthy processors of one model differ by a few percent
_MAD_TO_DEVIATION = 1.4826

Seat = tuple[str, int]  # a host and a local rank: the same hardware in every repeat


@dataclass(frozen=True)
class Pace:
    """One point's ranks, each beside the median rank."""

    row: Row
    ranks: Mapping[Seat, Rank]  # as last seen
    speeds: Mapping[Seat, Speedup]
    slow: frozenset[Seat]

    @property
    def judged(self) -> bool:
        return any(speed.interval for speed in self.speeds.values())


@dataclass(frozen=True)
class Straggler:
    """A whole node, or one seat on it, described at the point where it lagged most."""

    host: str
    rank: Rank | None  # None for a node all of whose ranks lag
    speed: Speedup
    row: Row
    points: int  # in how many it lagged
    symptoms: str

    @property
    def name(self) -> str:
        if self.rank is None:
            return printable(f"node {self.host}")
        gpu = f", GPU {self.rank.gpu.pci}" if self.rank.gpu else ""
        return printable(f"rank {self.rank.rank} on {self.host}{gpu}")


def find_paces(rows: Iterable[Row]) -> list[Pace]:
    """For each point in which several ranks were timed."""
    seatings = [(row, *_seat_ranks(row)) for row in rows if row.point.setting.ranks > 1]
    speeds = iter(judge([lag for _, _, scores in seatings for lag in _lags(scores.values())]))
    paces = []
    for row, ranks, scores in seatings:
        own = {seat: next(speeds) for seat in scores}
        slow = (seat for seat, each in own.items() if each.ratio <= 1 - LEAST_LAG and each.slower)
        if own:
            paces.append(Pace(row, ranks, own, frozenset(slow)))
    return paces


def _seat_ranks(row: Row) -> tuple[dict[Seat, Rank], dict[Seat, list[float]]]:
    """Each seat's score in each repeat, less that repeat's median, which takes out drift."""
    ranks, scores = {}, defaultdict(list)
    for record in row.records:
        timed = [rank for rank in record.ranks if rank.samples and min(rank.samples) > 0]
        if len(timed) < 2:
            continue
        own = [row.score(row.metric.figure(statistics.median(rank.samples))) for rank in timed]
        middle = statistics.median(own)
        for rank, score in zip(timed, own, strict=True):
            seat = rank.host, rank.local_rank
            ranks[seat] = rank
            scores[seat].append(score - middle)
    return ranks, scores


def _lags(seats: Iterable[Sequence[float]]) -> Iterator[Contrast]:
    contrasts = [Contrast.paired(scores) for scores in seats]
    if not contrasts:
        return
    means = [contrast.difference for contrast in contrasts]
    # The upper median, so that of two ranks or two nodes the slower can be told.
    usual = statistics.median_high(means)
    if len(means) == 2:  # each repeat's median lay halfway, which halved the noise of their gap
        contrasts = [contrast._replace(weight=4 * contrast.weight) for contrast in contrasts]
    scatter = _MAD_TO_DEVIATION * statistics.median(abs(mean - usual) for mean in means)
    for mean, variance, weight, freedom in contrasts:
        if freedom:
            yield Contrast(mean - usual, variance, weight, freedom)
        else:  # seen once: the scatter of its peers stands in, at a third of their worth
            yield Contrast(mean - usual, scatter**2, 1, len(means) // 3)


def name_stragglers(paces: Iterable[Pace]) -> list[Straggler]:
    """Each slow node or seat once, the slowest first."""
    sightings = [sighting for pace in paces if pace.slow for sighting in _sightings(pace)]
    stragglers = []
    for seen in grouped(sightings, _culprit).values():
        worst = min(seen, key=lambda each: each.speed.ratio)
        stragglers.append(replace(worst, points=len(seen)))
    return sorted(stragglers, key=lambda each: each.speed.ratio)


def doubt(paces: Iterable[Pace]) -> str | None:
    """A sentence on the slowest rank that lags as a straggler does, but within noise."""
    lags = (
        (speed.ratio, pace.ranks[seat])
        for pace in paces
        for seat, speed in pace.speeds.items()
        if speed.ratio <= 1 - LEAST_LAG and not speed.slower
    )
    if (worst := min(lags, key=lambda lag: lag[0], default=None)) is None:
        return None
    ratio, rank = worst
    return printable(
        f"Rank {rank.rank} on {rank.host} was {percent(1 - ratio)} slower than the median rank,"
        " which noise could explain. More repeats would tell."
    )


def _culprit(straggler: Straggler) -> tuple[str, object]:
    """A GPU is the same one whichever rank drives it."""
    rank = straggler.rank
    return straggler.host, rank and (rank.gpu.pci if rank.gpu else rank.local_rank)


def _sightings(pace: Pace) -> Iterator[Straggler]:
    clocks = [each.gpu.sm_clock_mhz or 0 for each in pace.ranks.values() if each.gpu]
    usual_clock = statistics.median_high(clocks or [0])
    for host, seats in grouped(pace.speeds, lambda seat: seat[0]).items():
        slow = sorted(pace.slow.intersection(seats), key=lambda seat: pace.speeds[seat].ratio)
        whole = len(slow) == len(seats) > 1 or (slow and pace.row.point.setting.ranks_per_node == 1)
        for seat in [slow[len(slow) // 2]] if whole else slow:
            rank = pace.ranks[seat]
            symptoms = _symptoms(rank, usual_clock)
            yield Straggler(host, None if whole else rank, pace.speeds[seat], pace.row, 1, symptoms)


def _symptoms(rank: Rank, usual_clock: float) -> str:
    if rank.gpu is None:
        return ""
    symptoms = [f"throttled ({', '.join(rank.gpu.throttling)})"] if rank.gpu.throttling else []
    if (clock := rank.gpu.sm_clock_mhz) and clock < 0.98 * usual_clock:
        symptoms.append(f"{clock:,.0f} MHz beside the usual {usual_clock:,.0f}")
    return printable(", ".join(symptoms))
