"""The GPU at hand, as plain facts that the cost models can also be given without one."""

import functools
from dataclasses import dataclass
from typing import Any

from rankpin.common.errors import RankpinError
from rankpin.kernels.errors import DeviceFault
from rankpin.kernels.runtime.packages import cupy


@dataclass(frozen=True)
class Device:
    name: str
    capability: int  # 90 for Hopper; 0 if the GPU is not NVIDIA's
    sms: int
    shared_bytes: int  # the most that one block may ask for
    l2_bytes: int
    clock_hz: float
    memory_bytes_per_second: float  # the bus's limit
    index: int = 0

    @property
    def is_hopper(self) -> bool:
        return self.capability == 90

    @property
    def architecture(self) -> str:
        return "sm_90a" if self.is_hopper else f"sm_{self.capability}"


def current_device() -> Device:
    try:
        return _describe(cupy.cuda.runtime.getDevice())
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise RankpinError(
            f"no usable GPU: {error}; run on a GPU node, and check CUDA_VISIBLE_DEVICES"
        ) from error


def has_gpu() -> bool:
    try:
        current_device()
    except RankpinError:
        return False
    return True


@functools.cache
def _describe(index: int) -> Device:
    properties = cupy.cuda.runtime.getDeviceProperties(index)
    attributes = cupy.cuda.Device(index).attributes
    is_nvidia = not cupy.cuda.runtime.is_hip
    transfers_per_second = 2e3 * attributes.get("MemoryClockRate", 0)
    return Device(
        name=properties["name"].decode(),
        capability=10 * properties["major"] + properties["minor"] if is_nvidia else 0,
        sms=properties["multiProcessorCount"],
        shared_bytes=attributes.get("MaxSharedMemoryPerBlockOptin", 0),
        l2_bytes=properties["l2CacheSize"],
        clock_hz=1e3 * attributes["ClockRate"],
        memory_bytes_per_second=transfers_per_second * properties["memoryBusWidth"] / 8,
        index=index,
    )


def checked(result: tuple[Any, ...]) -> Any:
    """The value of a driver call, which comes back behind its status."""
    status, *values = result
    if status:
        raise DeviceFault(f"the CUDA driver reported {status.name}")
    return values[0] if len(values) == 1 else values
