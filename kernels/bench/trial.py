"""What `bench`, `tune` and sweeps need to know of a kernel."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from rankpin.kernels.runtime.compiler import Source
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.replay import ScheduleReplay
from rankpin.kernels.runtime.winners import TuningKey

_MAX_BUFFER_SETS = 64


@dataclass(frozen=True)
class Contender:
    """One implementation. Each call runs it on one set of buffers, on CuPy's current stream."""

    name: str
    calls: Sequence[Callable[[], object]]
    capturable: bool = True  # in a CUDA graph


class Trial(Protocol):
    """A case with its inputs on the GPU. A configuration is a frozen dataclass of JSON scalars."""

    @property
    def tuning_key(self) -> TuningKey: ...

    def configurations(self) -> Sequence[Any]:
        """All that are legal, the most promising first."""

    def sources(self, configuration: Any) -> Sequence[Source]: ...

    def ours(self, configuration: Any = None) -> Contender:
        """By default, what a user's call gets. Raises NoKernel on a GPU that we do not serve."""

    def peer(self) -> Contender | None:
        """The vendor's library on the same buffers, if it is installed."""

    def check(self, contender: Contender) -> float:
        """Run it on a poisoned output, and return its relative error or raise WrongResult."""


class Case(Protocol):
    """A problem's description: a frozen dataclass of JSON scalars, made without a GPU."""

    @property
    def label(self) -> str: ...

    @property
    def dtype(self) -> str: ...

    @property
    def flops(self) -> float: ...

    @property
    def bytes(self) -> float:
        """The least that must cross the memory bus."""

    def prepare(self) -> Trial: ...

    def replay(self, device: Device) -> ScheduleReplay:
        """The tile schedule of the configuration that a call gets, worked out without a GPU."""


Groups = Mapping[str, Sequence[Case]]


@dataclass(frozen=True)
class Variant:
    """All that describes a case but its shape."""

    dtype: str = "bf16"
    layout: str | None = None
    causal: bool = False
    portable: bool = False
    backward: bool = False
    deterministic: bool = False
    every_epilogue: bool = False  # for compiling ahead: with beta, and every type of result


def buffer_sets(set_bytes: float, device: Device) -> int:
    """How many sets of buffers to rotate among, so that no call finds its inputs in L2."""
    return min(_MAX_BUFFER_SETS, max(2, 1 + math.ceil(2 * device.l2_bytes / max(set_bytes, 1))))
