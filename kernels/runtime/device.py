"""The GPU at hand, as plain facts that the cost models can also be given without one."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rankpin.common.errors import RankpinError
from rankpin.kernels.runtime.errors import DeviceFault
from rankpin.kernels.runtime.packages import cupy, driver

_EMPTY_KERNEL = b".version 7.8\n.target sm_90\n.address_size 64\n.entry empty() { ret; }\n\0"


@dataclass(frozen=True, eq=False)  # every kernel call hashes one
class Device:
    name: str
    capability: int  # 90 for Hopper; 0 if the GPU is not NVIDIA's
    sms: int
    shared_bytes: int  # the most that one block may ask for
    l2_bytes: int
    memory_bytes_per_second: float  # the bus's limit
    index: int = 0
    clusters: tuple[int, ...] = ()  # `resident_clusters` of 1 to 4 blocks, for a GPU on paper

    @property
    def architecture(self) -> str:
        """NVRTC's target. From sm_90 on, the `a` admits instructions that only this GPU has."""
        return f"sm_{self.capability}{'a' if self.capability >= 90 else ''}"

    def resident_clusters(self, cluster_blocks: int) -> int:
        """How many clusters run at once if each block fills an SM. A cluster must fit within a
        GPC, and the sizes of those differ from card to card."""
        return (self.clusters or _count_clusters(self))[cluster_blocks - 1]


# A GPU of each architecture, for compiling and planning on a machine that has none.
ON_PAPER = {
    f"sm_{device.capability}": device
    for device in (
        Device("NVIDIA A100", 80, 108, 166912, 40 << 20, 2.04e12),
        Device("NVIDIA A40", 86, 84, 101376, 6 << 20, 0.70e12),
        Device("NVIDIA L40S", 89, 142, 101376, 96 << 20, 0.86e12),
        Device("NVIDIA H100 80GB HBM3", 90, 132, 232448, 50 << 20, 3.35e12, 0, (132, 66, 39, 30)),
        Device("NVIDIA B200", 100, 148, 232448, 126 << 20, 7.7e12),
        Device("NVIDIA RTX 5090", 120, 170, 101376, 96 << 20, 1.79e12),
    )
}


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
        memory_bytes_per_second=transfers_per_second * properties["memoryBusWidth"] / 8,
        index=index,
    )


@functools.cache
def _count_clusters(device: Device) -> tuple[int, ...]:
    make_current(device)
    module = checked(driver.cuModuleLoadData(_EMPTY_KERNEL))
    function = checked(driver.cuModuleGetFunction(module, b"empty"))
    allow_shared_bytes(function, device.shared_bytes)
    config = driver.CUlaunchConfig()
    config.blockDimX = config.blockDimY = config.blockDimZ = config.gridDimY = config.gridDimZ = 1
    config.sharedMemBytes = device.shared_bytes
    counts = [device.sms]
    for blocks in (2, 3, 4):
        config.gridDimX, config.attrs, config.numAttrs = blocks, [cluster_attribute(blocks)], 1
        counts.append(checked(driver.cuOccupancyMaxActiveClusters(function, config)))
    return tuple(counts)


def make_current(device: Device) -> None:
    """The driver, unlike CUDA's runtime, does not give a new thread a context by itself."""
    cupy.cuda.runtime.setDevice(device.index)


def in_context(call: Callable[..., tuple[Any, ...]], *arguments: object) -> None:
    """Make a driver call, and a second time if this thread had no context at the first."""
    if call(*arguments)[0]:
        make_current(current_device())
        checked(call(*arguments))


def allow_shared_bytes(function: Any, size: int) -> None:
    limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    checked(driver.cuFuncSetAttribute(function, limit, size))


def launch_attribute(name: str) -> Any:
    attribute = driver.CUlaunchAttribute()
    attribute.id = getattr(driver.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}")
    return attribute


def cluster_attribute(blocks: int) -> Any:
    attribute = launch_attribute("CLUSTER_DIMENSION")
    shape = attribute.value.clusterDim
    shape.x, shape.y, shape.z = blocks, 1, 1
    return attribute


def checked(result: tuple[Any, ...]) -> Any:
    """The value of a driver call, which comes back behind its status."""
    status, *values = result
    if status:
        raise DeviceFault(f"the CUDA driver reported {status.name}")
    return values[0] if len(values) == 1 else values
