"""What a workload's samples mean."""

from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Metric:
    """Built-in workloads sample the seconds that one call takes on one rank.

    With `work`, the figure of merit is the rate `work / sample`, which adds up over ranks.
    Without, it is the sample itself: a latency, or whatever a user's command printed.
    """

    unit: str  # of the figure, with no prefix: "flop/s", "B/s", "launch/s", "s", or the user's
    higher_is_better: bool
    work: float | None = None
    flops: float = 0  # of one call on one rank
    bytes: float = 0  # the least that the call moves to and from its device's memory
    link_bytes: float = 0  # what it moves between host and GPU, or between ranks

    @classmethod
    def of_flops(cls, flops: float, bytes: float) -> Self:
        return cls("flop/s", True, flops, flops, bytes)

    @classmethod
    def of_gemm(cls, m: int, n: int, k: int, element_bytes: int) -> Self:
        return cls.of_flops(2 * m * n * k, element_bytes * (m * k + k * n + m * n))

    def figure(self, sample: float) -> float:
        return self.work / sample if self.work else sample


@dataclass(frozen=True)
class Ceilings:
    """The best that one rank was measured to reach, while all the others tried too."""

    flops_per_second: float  # in the workload's type
    bytes_per_second: float  # of its device's memory
    link_bytes_per_second: float | None = None  # between pinned host memory and the GPU
