"""What every workload is given, what it gives back, and how it is timed."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from rankpin.common.errors import RankpinError
from rankpin.kernels.workloads.metric import Ceilings, Metric

Sampler = Callable[[], float]  # runs one timed sample and returns the seconds per call


@dataclass(frozen=True)
class PreparedWorkload:
    """A workload whose buffers are in place and whose result has been checked."""

    metric: Metric
    implementation: str
    sample: Sampler
    ceilings: Callable[[], Ceilings] | None = None  # measured by all ranks at once
    idle: bool = False  # this rank only joins the barriers
    evidence: Mapping[str, Any] | None = None  # what its check saw, as JSON for the record


@dataclass(frozen=True, eq=False)
class RankContext:
    """One rank of those that run a workload together."""

    world: Any  # an mpi4py communicator
    threads: int  # of this rank
    sample_seconds: float
    memory: int | None = None  # this rank's share of the bytes that its node has free

    def require_memory(self, needed: float) -> None:
        """Linux grants more than it has, and may then kill the user's other processes too."""
        if self.memory is not None and needed > self.memory:
            raise RankpinError(
                f"out of memory: each rank needs {needed / 2**30:,.1f} GiB,"
                f" and has {self.memory / 2**30:,.1f}"
            )

    def timed(
        self, call: Callable[[], object], wait: Callable[[], object] | None = None
    ) -> Sampler:
        """Time `call` by the wall clock. `wait` returns once queued calls have finished."""

        def run(calls: int) -> None:
            for _ in range(calls):
                call()
            if wait:
                wait()

        return self.timed_loop(run)

    def timed_loop(self, run: Callable[[int], object]) -> Sampler:
        """Warm up, agreeing on how many calls fill a sample, since ranks may exchange messages."""

        def seconds(calls: int) -> float:
            start = time.perf_counter()
            run(calls)
            return time.perf_counter() - start

        calls = 1
        while (slowest := max(self.world.allgather(seconds(calls)))) < self.sample_seconds / 4:
            calls *= 4
        calls = math.ceil(calls * self.sample_seconds / slowest)
        return lambda: seconds(calls) / calls

    def samples(self, sample: Sampler, count: int) -> list[float]:
        """All ranks start each sample together, so they contend as an application's would."""
        samples = []
        for _ in range(count):
            self.world.Barrier()
            samples.append(sample())
        return samples

    def best_rate(self, prepared: PreparedWorkload) -> float:
        """This rank's highest rate in a few samples."""
        return prepared.metric.figure(min(self.samples(prepared.sample, 3)))
