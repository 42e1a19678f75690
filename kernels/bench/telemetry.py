"""The current GPU's clocks, power and throttling, from NVML."""

import contextlib
import itertools
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from rankpin.common.nvml import library
from rankpin.kernels.runtime.packages import cupy

Value = TypeVar("Value")

_ENERGY_POLL_SECONDS = 0.004
# NVML's clock event bits, less those that only mean "idle" or "as configured".
_THROTTLE_REASONS = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x20: "thermal",
    0x40: "hardware thermal",
    0x80: "power brake",
}


@dataclass(frozen=True)
class Reading:
    sm_clock_mhz: float
    memory_clock_mhz: float
    power_watts: float
    temperature_celsius: float
    throttling: tuple[str, ...]


@contextlib.contextmanager
def watch(address: str | None = None, poll_seconds: float = 0.02) -> Iterator[list[Reading]]:
    """Collect readings while the block runs, from the GPU at a PCI address or the current one."""
    gpu = address or cupy.cuda.Device().pci_bus_id
    with _polling(lambda: _read(gpu), poll_seconds) as readings:
        yield readings


@contextlib.contextmanager
def _polling(read: Callable[[], Value | None], poll_seconds: float) -> Iterator[list[Value]]:
    readings: list[Value] = []
    done = threading.Event()

    def poll() -> None:
        while reading := read():
            readings.append(reading)
            if done.wait(poll_seconds):
                break

    thread = threading.Thread(target=poll)
    thread.start()
    try:
        yield readings
    finally:
        done.set()
        thread.join()


def under_load(readings: list[Reading]) -> Reading | None:
    """The medians of the later half, by when the clock has answered the load."""
    late = readings[len(readings) // 2 :]
    if not late:
        return None
    return Reading(
        statistics.median(reading.sm_clock_mhz for reading in late),
        statistics.median(reading.memory_clock_mhz for reading in late),
        statistics.median(reading.power_watts for reading in late),
        statistics.median(reading.temperature_celsius for reading in late),
        tuple(sorted({reason for reading in late for reason in reading.throttling})),
    )


def _read(pci_address: str) -> Reading | None:
    """None where NVML is missing or does not answer."""
    if (nvml := library()) is None:
        return None
    try:
        gpu = nvml.nvmlDeviceGetHandleByPciBusId(pci_address)
        events = nvml.nvmlDeviceGetCurrentClocksEventReasons(gpu)
        return Reading(
            nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_SM),
            nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_MEM),
            _milliwatts(nvml, gpu) / 1e3,
            nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU),
            tuple(name for bit, name in _THROTTLE_REASONS.items() if events & bit),
        )
    except nvml.NVMLError:
        return None


def _milliwatts(nvml: Any, gpu: Any) -> float:
    """The usual query averages over a second, which is longer than most measurements."""
    (instant,) = nvml.nvmlDeviceGetFieldValues(gpu, [nvml.NVML_FI_DEV_POWER_INSTANT])
    return float(nvml.nvmlDeviceGetPowerUsage(gpu) if instant.nvmlReturn else instant.value.uiVal)


class EnergyMeter:
    """The mean power of the current GPU within `with` blocks, from NVML's energy counter.

    The counter ticks about ten times a second, so only the time between ticks counts.
    """

    def __init__(self) -> None:
        self._gpu = cupy.cuda.Device().pci_bus_id
        self._joules = self._seconds = 0.0

    @property
    def watts(self) -> float | None:
        return self._joules / self._seconds if self._seconds else None

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        with _polling(self._read, _ENERGY_POLL_SECONDS) as readings:
            yield
        ticks = [now for before, now in itertools.pairwise(readings) if now[1] != before[1]]
        if ticks:
            self._seconds += ticks[-1][0] - ticks[0][0]
            self._joules += ticks[-1][1] - ticks[0][1]

    def _read(self) -> tuple[float, float] | None:
        if (nvml := library()) is None:
            return None
        try:
            gpu = nvml.nvmlDeviceGetHandleByPciBusId(self._gpu)
            joules = nvml.nvmlDeviceGetTotalEnergyConsumption(gpu) / 1e3
        except nvml.NVMLError:
            return None
        return time.monotonic(), joules
