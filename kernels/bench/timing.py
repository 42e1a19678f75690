"""Timing on the GPU's own clock, with Python's launch cost kept out."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rankpin.kernels.bench.telemetry import EnergyMeter
from rankpin.kernels.bench.trial import Contender
from rankpin.kernels.runtime.packages import cupy

_MAX_GRAPH_CALLS = 512
_GRAPH_SECONDS = 2e-3  # long enough to dwarf the gap between two graphs


@dataclass(frozen=True)
class Regime:
    span_seconds: float  # one contender runs this long before the next takes over
    rounds: int
    warm_up_rounds: int


# In a burst the contenders share one clock. Sustained, each settles at the clock that its own
# power draw allows.
BURST = Regime(span_seconds=2e-3, rounds=30, warm_up_rounds=4)
SUSTAINED = Regime(span_seconds=1.0, rounds=4, warm_up_rounds=1)


class Replay:
    """A contender's calls, repeated to fill `span_seconds`, as a CUDA graph where possible."""

    def __init__(self, contender: Contender, stream: Any, span_seconds: float) -> None:
        self._contender, self._stream = contender, stream
        self._passes, self._replays, self._graph = 1, 1, None
        cupy.cuda.Device().synchronize()  # the inputs were made on another stream
        self._call_each()  # compiling and loading cannot be captured
        self._capture()
        pass_seconds = self.seconds() * len(contender.calls)
        most = max(1, _MAX_GRAPH_CALLS // len(contender.calls))
        self._passes = min(most, math.ceil(min(span_seconds, _GRAPH_SECONDS) / pass_seconds))
        self._capture()
        self._replays = max(1, round(span_seconds / (self._passes * pass_seconds)))

    def enqueue(self) -> "Span":
        start = self._stream.record()
        for _ in range(self._replays):
            if self._graph is None:
                self._call_each()
            else:
                self._graph.launch(self._stream)
        calls = self._replays * self._passes * len(self._contender.calls)
        return Span(start, self._stream.record(), calls)

    def seconds(self) -> float:
        """One sample of the time a call takes."""
        self.enqueue()  # keeps the GPU busy while the timed span is queued
        return self.enqueue().seconds()

    def _call_each(self) -> None:
        with self._stream:
            for call in [*self._contender.calls] * self._passes:
                call()

    def _capture(self) -> None:
        if self._contender.capturable:
            self._stream.begin_capture()
            try:
                self._call_each()
            finally:
                self._graph = self._stream.end_capture()


@dataclass(frozen=True)
class Span:
    start: Any
    stop: Any
    calls: int

    def seconds(self) -> float:
        self.stop.synchronize()
        return float(cupy.cuda.get_elapsed_time(self.start, self.stop)) / 1e3 / self.calls


def interleave(
    contenders: Sequence[Contender], regime: Regime = BURST, meters: Sequence[EnergyMeter] = ()
) -> list[list[float]]:
    """Seconds per call, for each contender and round. Every other round runs them in reverse.

    With a meter for each contender, the host waits for every span, which only suits long ones.
    """
    replays = [Replay(each, timing_stream(), regime.span_seconds) for each in contenders]
    spans: dict[Replay, list[Span]] = {replay: [] for replay in replays}
    for number in range(regime.warm_up_rounds + regime.rounds):
        for replay in reversed(replays) if number % 2 else replays:
            if meters and number >= regime.warm_up_rounds:
                timing_stream().synchronize()
                with meters[replays.index(replay)].measuring():
                    spans[replay].append(replay.enqueue())
                    timing_stream().synchronize()
            else:
                spans[replay].append(replay.enqueue())
    return [[span.seconds() for span in row[regime.warm_up_rounds :]] for row in spans.values()]


_streams: dict[int, Any] = {}


def timing_stream() -> Any:
    """One per GPU, since scratch memory that graphs have captured is kept per stream."""
    index = cupy.cuda.runtime.getDevice()
    if index not in _streams:
        _streams[index] = cupy.cuda.Stream(non_blocking=True)
    return _streams[index]


@dataclass(frozen=True)
class Ratio:
    """How many times faster we are than the peer: the median and quartiles over rounds."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, our_seconds: Sequence[float], peer_seconds: Sequence[float]) -> "Ratio":
        ratios = [peer / ours for ours, peer in zip(our_seconds, peer_seconds, strict=True)]
        low, median, high = statistics.quantiles(ratios, n=4)
        return cls(median, low, high)
