"""A kernel family's back ends, one for each GPU architecture, and the choice among them."""

import functools
from collections.abc import Hashable, Iterable, Sequence
from typing import Generic, Protocol, TypeVar

from rankpin.kernels.runtime.compiler import Source
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.errors import NoKernel
from rankpin.kernels.runtime.launch import KernelLaunch
from rankpin.kernels.runtime.winners import TuningKey, is_tuned, stored_winner

# Sizes, types and layouts, but no address. Its `str` names it in the tuning cache.
Problem = TypeVar("Problem", bound=Hashable, contravariant=True)
# A frozen dataclass of JSON scalars, whose fields' names are stored with a tuned winner.
Config = TypeVar("Config")
Arrays = TypeVar("Arrays", contravariant=True)

_REMEMBERED_CHOICES = 4096


class Backend(Protocol[Problem, Config, Arrays]):
    """A module that runs one family's problems on one architecture. Only `launches` needs a GPU."""

    HEADER: str  # of its main kernel, under kernels/cuda

    def serves(self, problem: Problem, device: Device, /) -> bool: ...

    def best(self, problem: Problem, device: Device, /) -> Config:
        """The first of `ranked`. A call on a new shape waits for this."""

    def ranked(self, problem: Problem, device: Device, /) -> Sequence[Config]:
        """Every legal configuration, the quickest by the cost model first."""

    def sources(self, config: Config, problem: Problem, device: Device, /) -> Sequence[Source]: ...

    def scratch_bytes(self, config: Config, problem: Problem, device: Device, /) -> int: ...

    def launches(
        self, config: Config, problem: Problem, arrays: Arrays, device: Device, scratch: int, /
    ) -> Iterable[KernelLaunch]: ...


class Chooser(Generic[Problem, Config, Arrays]):
    """The first back end that serves a problem gets it, and `portable` forces the last one.

    `refusal` says what the family needs, and may name `{device}` and `{problem}`.
    """

    def __init__(self, backends: Sequence[Backend[Problem, Config, Arrays]], refusal: str) -> None:
        self._backends, self._refusal = backends, refusal
        self.choose = functools.lru_cache(_REMEMBERED_CHOICES)(self._choose)

    def backend(
        self, problem: Problem, device: Device, portable: bool = False
    ) -> Backend[Problem, Config, Arrays]:
        for backend in self._backends[-1:] if portable else self._backends:
            if backend.serves(problem, device):
                return backend
        kind = "portable " if portable else ""
        raise NoKernel(f"no {kind}{self._refusal.format(device=device, problem=problem)}")

    def ranked(self, problem: Problem, device: Device, portable: bool = False) -> Sequence[Config]:
        return self.backend(problem, device, portable).ranked(problem, device)

    def tuning_key(self, problem: Problem, device: Device, portable: bool = False) -> TuningKey:
        return TuningKey.of(str(problem), device, self.backend(problem, device, portable).HEADER)

    def _choose(self, problem: Problem, device: Device, portable: bool = False) -> Config:
        """The tuner's winner if there is one, or else the cost model's."""
        backend = self.backend(problem, device, portable)
        if is_tuned(problem):
            key = self.tuning_key(problem, device, portable)
            if winner := stored_winner(key, backend.ranked(problem, device)):
                return winner
        return backend.best(problem, device)
