"""One case, checked and then timed beside the vendor's library."""

import contextlib
import dataclasses
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from rankpin.common.errors import RankpinError
from rankpin.kernels.bench import telemetry
from rankpin.kernels.bench.ceilings import compute_ceiling, memory_ceiling
from rankpin.kernels.bench.timing import BURST, SUSTAINED, Ratio, Regime, interleave
from rankpin.kernels.bench.trial import Case, Contender, Trial
from rankpin.kernels.runtime.device import current_device
from rankpin.kernels.runtime.errors import NoKernel
from rankpin.kernels.runtime.packages import cupy


@dataclass(frozen=True)
class Timing:
    implementation: str
    seconds: float  # the median for a call
    relative_error: float
    joules: float | None = None  # for a call, by the whole card; only long spans can tell


@dataclass(frozen=True)
class Result:
    case: Case
    ours: Timing
    peer: Timing | None
    ratio: Ratio | None
    roofline_share: float
    gpu: telemetry.Reading | None


@contextlib.contextmanager
def within_memory(case: Case) -> Iterator[None]:
    device = current_device()
    try:
        yield
    except cupy.cuda.memory.OutOfMemoryError as error:
        raise RankpinError(
            f"{case.label} does not fit in the {device.name}'s free memory: it needs two sets of "
            f"{case.bytes / 1e9:.1f} GB, and room for a reference; choose a smaller case"
        ) from error


def ours_or_vendor(trial: Trial) -> Contender:
    """Our kernel, or where we have none the vendor's library, under a name that says so."""
    try:
        return trial.ours()
    except NoKernel:
        if (peer := trial.peer()) is None:
            raise
        return dataclasses.replace(peer, name=f"{peer.name} (fallback: no rankpin kernel)")


def bench(case: Case, regime: Regime = BURST) -> Result:
    with within_memory(case):
        return _compare(case, regime)


def _compare(case: Case, regime: Regime) -> Result:
    trial = case.prepare()
    contenders = [ours_or_vendor(trial)]
    if (peer := trial.peer()) and not contenders[0].name.startswith(peer.name):
        contenders.append(peer)
    errors = [trial.check(contender) for contender in contenders]
    meters = [telemetry.EnergyMeter() for _ in contenders]
    with telemetry.watch() as readings:
        samples = interleave(contenders, regime, meters if regime == SUSTAINED else ())
    ours, *others = (
        Timing(contender.name, seconds, error, meter.watts and meter.watts * seconds)
        for contender, seconds, error, meter in zip(
            contenders, map(statistics.median, samples), errors, meters, strict=True
        )
    )
    floor = max(case.flops / compute_ceiling(case.dtype), case.bytes / memory_ceiling())
    return Result(
        case,
        ours,
        peer=others[0] if others else None,
        ratio=Ratio.of(*samples) if others else None,
        roofline_share=floor / ours.seconds,
        gpu=telemetry.under_load(readings),
    )
