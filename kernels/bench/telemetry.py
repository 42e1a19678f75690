"""The current GPU's clocks, power and throttling, from NVML."""

import contextlib
import statistics
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rankpin.common.nvml import library
from rankpin.kernels.runtime.packages import cupy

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
    readings: list[Reading] = []
    done = threading.Event()

    def poll() -> None:
        while reading := _read(gpu):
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
