"""Loading a kernel and launching it.

CuPy owns the context, memory and streams. The launch itself goes to the driver, because CuPy
cannot ask for programmatic dependent launch, which lets a kernel set itself up while the one
before it finishes.
"""

import ctypes
import functools
from dataclasses import dataclass
from typing import Any

from rankpin.kernels.runtime.compiler import Source, cubin_of
from rankpin.kernels.runtime.device import Device, checked
from rankpin.kernels.runtime.packages import cupy, driver


@dataclass(frozen=True, eq=False)
class Kernel:
    device: Device
    function: Any
    threads: int
    cluster_blocks: int
    shared_bytes: int
    parameter_bytes: int
    parameter_alignment: int

    @functools.cached_property
    def resident_blocks(self) -> int:
        """How many blocks the GPU runs at once. A cluster must fit within one group of SMs."""
        if self.cluster_blocks > 1:
            config = self.configure(self.cluster_blocks, stream=0)
            clusters: int = checked(driver.cuOccupancyMaxActiveClusters(self.function, config))
            return clusters * self.cluster_blocks
        query = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor
        per_sm: int = checked(query(self.function, self.threads, self.shared_bytes))
        return per_sm * self.device.sms

    def configure(self, grid: int | tuple[int, ...], stream: int) -> Any:
        config = driver.CUlaunchConfig()
        extents = grid if isinstance(grid, tuple) else (grid,)
        config.gridDimX, config.gridDimY, config.gridDimZ = (*extents, 1, 1)[:3]
        config.blockDimX, config.blockDimY, config.blockDimZ = self.threads, 1, 1
        config.sharedMemBytes = self.shared_bytes
        config.hStream = driver.CUstream(stream)
        attributes = []
        if self.cluster_blocks > 1:
            attributes.append(cluster := _attribute("CLUSTER_DIMENSION"))
            shape = cluster.value.clusterDim
            shape.x, shape.y, shape.z = self.cluster_blocks, 1, 1
        if self.device.capability >= 90:
            attributes.append(early := _attribute("PROGRAMMATIC_STREAM_SERIALIZATION"))
            early.value.programmaticStreamSerializationAllowed = 1
        config.attrs, config.numAttrs = attributes, len(attributes)
        return config


def _attribute(name: str) -> Any:
    attribute = driver.CUlaunchAttribute()
    attribute.id = getattr(driver.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}")
    return attribute


@functools.cache
def load(source: Source, device: Device) -> Kernel:
    cubin = cubin_of(source, device.architecture)
    make_current(device)
    module = checked(driver.cuModuleLoadData(cubin))
    function = checked(driver.cuModuleGetFunction(module, source.name.encode()))
    address, size = checked(driver.cuModuleGetGlobal(module, b"launch_traits"))
    traits = (ctypes.c_int * (size // 4))()
    checked(driver.cuMemcpyDtoH(ctypes.addressof(traits), address, size))
    kernel = Kernel(device, function, *traits)
    limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    checked(driver.cuFuncSetAttribute(function, limit, kernel.shared_bytes))
    return kernel


def make_current(device: Device) -> None:
    """The driver, unlike CUDA's runtime, does not give a new thread a context by itself."""
    cupy.cuda.runtime.setDevice(device.index)


class Launch:
    """A kernel with its arguments packed, so that each call costs one call to the driver."""

    def __init__(
        self, kernel: Kernel, grid: int | tuple[int, ...], stream: int, params: ctypes.Structure
    ) -> None:
        padding = kernel.parameter_bytes - ctypes.sizeof(params)
        assert 0 <= padding < kernel.parameter_alignment, "Params differs between Python and CUDA"
        self._device = kernel.device
        self._params = ctypes.create_string_buffer(bytes(params), kernel.parameter_bytes)
        self._pointers = (ctypes.c_void_p * 1)(ctypes.addressof(self._params))
        config = kernel.configure(grid, stream)
        self._launch = functools.partial(
            driver.cuLaunchKernelEx, config, kernel.function, ctypes.addressof(self._pointers), 0
        )

    def __call__(self) -> None:
        if self._launch()[0]:
            make_current(self._device)
            checked(self._launch())
