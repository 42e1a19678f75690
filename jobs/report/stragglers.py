"""Ranks, GPUs and nodes that are slower than their peers in the same launch."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from rankpin.common.formatting import percent, printable
from rankpin.common.grouping import grouped
from rankpin.jobs.report.rows import Row
from rankpin.jobs.report.statistics import Contrast, Speedup, estimate_speedups
from rankpin.jobs.sweep.records import RankRecord

LEAST_LAG = 0.05  # healthy processors of one model differ by a few percent
_MAD_TO_DEVIATION = 1.4826

RankSlot = tuple[str, int]  # a host and a local rank: the same hardware in every repeat


@dataclass(frozen=True)
class RankSpeeds:
    """One point's ranks, each beside the median rank."""

    row: Row
    ranks: Mapping[RankSlot, RankRecord]  # as last seen
    relative: Mapping[RankSlot, Speedup]
    slow: frozenset[RankSlot]

    @property
    def has_intervals(self) -> bool:
        return any(speed.interval for speed in self.relative.values())


@dataclass(frozen=True)
class Straggler:
    """A whole node, or one slot on it, described at the point where it lagged most."""

    host: str
    rank: RankRecord | None  # None for a node all of whose ranks lag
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


def find_rank_speeds(rows: Iterable[Row]) -> list[RankSpeeds]:
    """For each point in which several ranks were timed."""
    by_slot = [(row, *_scores_by_slot(row)) for row in rows if row.point.config.ranks > 1]
    lags = [lag for _, _, scores in by_slot for lag in _lags(scores.values())]
    speeds = iter(estimate_speedups(lags))
    rank_speeds = []
    for row, ranks, scores in by_slot:
        own = {slot: next(speeds) for slot in scores}
        slow = (slot for slot, each in own.items() if each.ratio <= 1 - LEAST_LAG and each.slower)
        if own:
            rank_speeds.append(RankSpeeds(row, ranks, own, frozenset(slow)))
    return rank_speeds


def _scores_by_slot(row: Row) -> tuple[dict[RankSlot, RankRecord], dict[RankSlot, list[float]]]:
    """Each slot's score in each repeat, less that repeat's median, which takes out drift."""
    ranks, scores = {}, defaultdict(list)
    for record in row.records:
        timed = [rank for rank in record.ranks if rank.samples and min(rank.samples) > 0]
        if len(timed) < 2:
            continue
        own = [row.score(row.metric.figure(statistics.median(rank.samples))) for rank in timed]
        middle = statistics.median(own)
        for rank, score in zip(timed, own, strict=True):
            slot = rank.host, rank.local_rank
            ranks[slot] = rank
            scores[slot].append(score - middle)
    return ranks, scores


def _lags(slots: Iterable[Sequence[float]]) -> Iterator[Contrast]:
    contrasts = [Contrast.paired(scores) for scores in slots]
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


def name_stragglers(rank_speeds: Iterable[RankSpeeds]) -> list[Straggler]:
    """Each slow node or slot once, the slowest first."""
    found = [each for speeds in rank_speeds if speeds.slow for each in _stragglers_in(speeds)]
    stragglers = []
    for seen in grouped(found, _hardware).values():
        worst = min(seen, key=lambda each: each.speed.ratio)
        stragglers.append(replace(worst, points=len(seen)))
    return sorted(stragglers, key=lambda each: each.speed.ratio)


def suspect_note(rank_speeds: Iterable[RankSpeeds]) -> str | None:
    """A sentence on the slowest rank that lags as a straggler does, but within noise."""
    lags = (
        (speed.ratio, speeds.ranks[slot])
        for speeds in rank_speeds
        for slot, speed in speeds.relative.items()
        if speed.ratio <= 1 - LEAST_LAG and not speed.slower
    )
    if (worst := min(lags, key=lambda lag: lag[0], default=None)) is None:
        return None
    ratio, rank = worst
    return printable(
        f"Rank {rank.rank} on {rank.host} was {percent(1 - ratio)} slower than the median rank,"
        " which noise could explain. More repeats would tell."
    )


def _hardware(straggler: Straggler) -> tuple[str, object]:
    """A GPU is the same one whichever rank drives it."""
    rank = straggler.rank
    return straggler.host, rank and (rank.gpu.pci if rank.gpu else rank.local_rank)


def _stragglers_in(speeds: RankSpeeds) -> Iterator[Straggler]:
    clocks = [each.gpu.sm_clock_mhz or 0 for each in speeds.ranks.values() if each.gpu]
    row, usual_clock = speeds.row, statistics.median_high(clocks or [0])
    for host, slots in grouped(speeds.relative, lambda slot: slot[0]).items():
        slow = sorted(speeds.slow.intersection(slots), key=lambda slot: speeds.relative[slot].ratio)
        whole = len(slow) == len(slots) and (len(slots) > 1 or row.point.config.ranks_per_node == 1)
        for slot in [slow[len(slow) // 2]] if whole else slow:
            rank = speeds.ranks[slot]
            symptoms = _symptoms(rank, usual_clock)
            yield Straggler(host, None if whole else rank, speeds.relative[slot], row, 1, symptoms)


def _symptoms(rank: RankRecord, usual_clock: float) -> str:
    if rank.gpu is None:
        return ""
    symptoms = [f"throttled ({', '.join(rank.gpu.throttling)})"] if rank.gpu.throttling else []
    if (clock := rank.gpu.sm_clock_mhz) and clock < 0.98 * usual_clock:
        symptoms.append(f"{clock:,.0f} MHz beside the usual {usual_clock:,.0f}")
    return printable(", ".join(symptoms))
