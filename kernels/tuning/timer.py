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
from rankpin.kernels.runtime.winners import TuningKey

_SCREENING = Regime(span_seconds=4e-4, rounds=3, warm_up_rounds=1)


@dataclass(frozen=True)
class Candidates:
    key: TuningKey
    configurations: Sequence[Any]  # all that are legal, the model's favourite first


class Timer:
    def __init__(self, case: Case) -> None:
        with within_memory(case):
            self._trial = case.prepare()

    def candidates(self) -> Candidates:
        return Candidates(self._trial.tuning_key, self._trial.configurations())

    def compile(self, configurations: Sequence[Any]) -> None:
        sources = (source for each in configurations for source in self._trial.sources(each))
        precompile(sources, current_device().architecture)

    def screen(self, configuration: Any, baseline: Any) -> tuple[float, float]:
        """Check it, and time it and `baseline` together, since the clock drifts during a search."""
        self._trial.check(self._trial.ours(configuration))
        own, other = self._time([configuration, baseline], _SCREENING)
        return own, other

    def compare(self, configurations: Sequence[Any]) -> list[float]:
        return self._time(configurations, BURST)

    def _time(self, configurations: Sequence[Any], regime: Regime) -> list[float]:
        contenders = [self._trial.ours(each) for each in configurations]
        return [statistics.median(seconds) for seconds in interleave(contenders, regime)]
