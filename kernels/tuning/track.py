"""The tuner's side on the GPU: it builds, checks and times the configurations of one case."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rankpin.kernels.bench.bench import within_memory
from rankpin.kernels.bench.timing import BURST, Regime, interleave
from rankpin.kernels.bench.trial import Case
from rankpin.kernels.runtime.compiler import precompile
from rankpin.kernels.runtime.device import current_device
from rankpin.kernels.tuning.store import TuningKey

_HEAT = Regime(span_seconds=4e-4, rounds=3, warm_up_rounds=1)


@dataclass(frozen=True)
class Field:
    key: TuningKey
    configurations: Sequence[Any]  # all that are legal, the model's favourite first


class Track:
    def __init__(self, case: Case) -> None:
        with within_memory(case):
            self._trial = case.prepare()

    def field(self) -> Field:
        return Field(self._trial.tuning_key, self._trial.configurations())

    def compile(self, configurations: Sequence[Any]) -> None:
        sources = (source for each in configurations for source in self._trial.sources(each))
        precompile(sources, current_device().architecture)

    def heat(self, configuration: Any, pacer: Any) -> tuple[float, float]:
        """Check it, and time it and `pacer` together, since clocks drift from heat to heat."""
        self._trial.check(self._trial.ours(configuration))
        own, paced = self._race([configuration, pacer], _HEAT)
        return own, paced

    def final(self, configurations: Sequence[Any]) -> list[float]:
        return self._race(configurations, BURST)

    def _race(self, configurations: Sequence[Any], regime: Regime) -> list[float]:
        contenders = [self._trial.ours(each) for each in configurations]
        return [statistics.median(seconds) for seconds in interleave(contenders, regime)]
