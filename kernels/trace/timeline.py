"""What cuda/trace.cuh recorded, in time, and where that time went."""

import collections
import enum
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

Array = Any

Role = enum.IntEnum("Role", "PRODUCER CONSUMER", start=0)
Activity = enum.IntEnum("Activity", "LOAD WAIT MULTIPLY SOFTMAX REDUCE STORE", start=0)
# Of an SM. Where its consumers differ, it is in the last of their phases.
Phase = enum.IntEnum("Phase", "RAMP TAIL STALLS EPILOGUE SOFTMAX MULTIPLY", start=0)

HEADER = np.dtype(
    [(name, "u8") for name in ("start_ns", "stop_ns")]
    + [
        (name, "u4")
        for name in ("start_clock", "stop_clock", "used_words", "sm", "role", "hidden_cycles")
    ]
)
HEADER_WORDS = HEADER.itemsize // 4
TRACK_WORDS = 1 << 15
_ACTIVITY_BITS = 4
_PERIOD = 1 << 32 - _ACTIVITY_BITS  # of an event's clock
_PHASE_OF = {
    Activity.SOFTMAX: Phase.SOFTMAX,
    Activity.MULTIPLY: Phase.MULTIPLY,
    Activity.REDUCE: Phase.EPILOGUE,
    Activity.STORE: Phase.EPILOGUE,
}
_PHASES = np.array([_PHASE_OF.get(activity, Phase.STALLS) for activity in Activity])


@dataclass(frozen=True)
class Track:
    """One warpgroup of one block."""

    sm: int
    block: int
    warpgroup: int
    role: Role
    edges: Array  # in ns from the kernel's start; an activity lasts from one to the next
    activities: Array
    hidden_ns: float  # of a wait, during which the tensor cores still have work
    is_truncated: bool

    def phases(self) -> tuple[Array, Array]:
        """Edges and phases, as the tensor cores see them."""
        edges, activities = self.edges.copy(), self.activities
        phases = _PHASES[activities]
        lengths = np.diff(edges)
        waits = 1 + np.flatnonzero(
            (activities[1:] == Activity.WAIT) & (activities[:-1] == Activity.MULTIPLY)
        )
        # A tile's mainloop begins by waiting, with nothing queued yet.
        resumed = (waits > 1) & (activities[waits - 2] == Activity.WAIT)
        has_queued = resumed | (lengths[waits - 1] >= self.hidden_ns)
        phases[waits[~has_queued] - 1] = Phase.STALLS
        edges[waits[has_queued]] += np.minimum(lengths[waits[has_queued]], self.hidden_ns)
        return edges, phases


@dataclass(frozen=True)
class Timeline:
    """One launch, from the end of the kernel before it."""

    tracks: Sequence[Track]
    sms: int
    gigahertz: float

    @classmethod
    def decode(cls, words: Array, warpgroups: int, sms: int) -> "Timeline":
        """`words` has a row for each warpgroup of the grid, of which some record nothing."""
        headers = words[:, :HEADER_WORDS].copy().view(HEADER)[:, 0]
        (used,) = np.nonzero(headers["used_words"] > HEADER_WORDS)
        # A producer, which reads the global timer only at its end, starts with its first consumer.
        producers = used[headers["start_ns"][used] == 0]
        for field in ("start_ns", "start_clock"):
            headers[field][producers] = headers[field][producers + 1]
        cycles = (headers["stop_clock"] - headers["start_clock"]).astype(np.int64)
        # The global timer is coarse, so it only sets each track's start and the clock's rate.
        timed = used[headers["stop_ns"][used] > 0]
        elapsed = int((headers["stop_ns"] - headers["start_ns"])[timed].sum())
        gigahertz = int(cycles[timed].sum()) / max(elapsed, 1)
        earliest = headers["start_ns"][used].min()
        tracks = []
        for index in used.tolist():
            header = headers[index]
            records = words[index, HEADER_WORDS : header["used_words"]].astype(np.int64)
            clocks = np.r_[int(header["start_clock"]), records >> _ACTIVITY_BITS]
            since_start = np.cumsum((np.diff(clocks) + _PERIOD // 2) % _PERIOD - _PERIOD // 2)
            order = since_start.argsort(kind="stable")
            records, since_start = records[order], since_start[order]
            start = float(header["start_ns"] - earliest)
            tracks.append(
                Track(
                    sm=int(header["sm"]),
                    block=index // warpgroups,
                    warpgroup=index % warpgroups,
                    role=Role(int(header["role"])),
                    edges=start + np.r_[since_start, cycles[index]] / gigahertz,
                    activities=records % (1 << _ACTIVITY_BITS),
                    hidden_ns=int(header["hidden_cycles"]) / gigahertz,
                    is_truncated=bool(header["used_words"] == words.shape[1] - 1),
                )
            )
        origin = min(track.edges[0] for track in tracks)
        return cls([replace(track, edges=track.edges - origin) for track in tracks], sms, gigahertz)

    @property
    def nanoseconds(self) -> float:
        return float(max(track.edges[-1] for track in self.tracks))

    def phases_by_sm(self) -> dict[int, tuple[Array, Array]]:
        """Edges that span the whole launch, and phases, for each SM that had a block."""
        consumers = collections.defaultdict(list)
        for track in self.tracks:
            if track.role is Role.CONSUMER:
                consumers[track.sm].append(track.phases())
        stop = self.nanoseconds
        return {sm: _joined(tracks, stop) for sm, tracks in sorted(consumers.items())}

    def shares(self) -> dict[Phase, float]:
        """Of the time of all SMs. One that had no block spends it all in the tail."""
        by_sm = self.phases_by_sm()
        totals = np.zeros(len(Phase))
        totals[Phase.TAIL] = max(0, self.sms - len(by_sm)) * self.nanoseconds
        for edges, phases in by_sm.values():
            totals += np.bincount(phases, np.diff(edges), len(Phase))
        return dict(zip(Phase, (totals / totals.sum()).tolist(), strict=True))


def values_at(times: Array, spans: tuple[Array, Array], outside: int) -> Array:
    edges, values = spans
    return np.r_[outside, values, outside][np.searchsorted(edges, times, side="right")]


def _joined(tracks: Sequence[tuple[Array, Array]], stop: float) -> tuple[Array, Array]:
    edges = np.unique(np.concatenate([[0, stop], *(edges for edges, _ in tracks)]))
    starts = edges[:-1]
    phases = np.max([values_at(starts, track, Phase.STALLS) for track in tracks], axis=0)
    phases[np.cumsum(phases > Phase.STALLS) == 0] = Phase.RAMP
    phases[starts >= max(track_edges[-1] for track_edges, _ in tracks)] = Phase.TAIL
    return edges, phases
