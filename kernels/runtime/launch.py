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
from rankpin.kernels.runtime.device import (
    Device,
    DriverCall,
    allow_shared_bytes,
    checked,
    cluster_attribute,
    launch_attribute,
    make_current,
)
from rankpin.kernels.runtime.packages import driver


@dataclass(frozen=True, eq=False)
class Kernel:
    device: Device
    function: Any
    threads: int
    cluster_blocks: int
    shared_bytes: int
    parameter_bytes: int
    parameter_alignment: int

    @property
    def dependent_launch(self) -> bool:
        return self.device.capability >= 90

    @functools.cached_property
    def resident_blocks(self) -> int:
        """How many blocks the GPU runs at once, of a kernel without clusters."""
        query = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor
        per_sm: int = checked(query(self.function, self.threads, self.shared_bytes))
        return per_sm * self.device.sms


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
    allow_shared_bytes(function, kernel.shared_bytes)
    return kernel


class KernelLaunch:
    """A kernel with its arguments packed, so that each call costs one call to the driver."""

    def __init__(self, kernel: Kernel, blocks: int, params: ctypes.Structure) -> None:
        padding = kernel.parameter_bytes - ctypes.sizeof(params)
        assert 0 <= padding < kernel.parameter_alignment, "Params differs between Python and CUDA"
        self.kernel, self._blocks = kernel, blocks
        self._params = ctypes.create_string_buffer(bytes(params), kernel.parameter_bytes)
        self._pointers = (ctypes.c_void_p * 1)(ctypes.addressof(self._params))

    def on(self, stream: int) -> DriverCall:
        """Good for as long as this object lives."""
        kernel, config = self.kernel, self._sized(driver.CUlaunchConfig())
        config.hStream = driver.CUstream(stream)
        attributes = [cluster_attribute(kernel.cluster_blocks)] if kernel.cluster_blocks > 1 else []
        if kernel.dependent_launch:
            attributes.append(early := launch_attribute("PROGRAMMATIC_STREAM_SERIALIZATION"))
            early.value.programmaticStreamSerializationAllowed = 1
        config.attrs, config.numAttrs = attributes, len(attributes)
        arguments = ctypes.addressof(self._pointers)
        return functools.partial(driver.cuLaunchKernelEx, config, kernel.function, arguments, 0)

    def add_to(self, graph: Any) -> Any:
        """As a node of a CUDA graph, which takes its own copy of the arguments."""
        kernel, params = self.kernel, self._sized(driver.CUDA_KERNEL_NODE_PARAMS())
        params.func, params.kernelParams = kernel.function, ctypes.addressof(self._pointers)
        node = checked(driver.cuGraphAddKernelNode(graph, [], 0, params))
        if kernel.cluster_blocks > 1:
            value = driver.CUkernelNodeAttrValue()
            value.clusterDim.x, value.clusterDim.y, value.clusterDim.z = kernel.cluster_blocks, 1, 1
            name = driver.CUkernelNodeAttrID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
            checked(driver.cuGraphKernelNodeSetAttribute(node, name, value))
        return node

    def _sized(self, config: Any) -> Any:
        config.gridDimX, config.gridDimY, config.gridDimZ = self._blocks, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = self.kernel.threads, 1, 1
        config.sharedMemBytes = self.kernel.shared_bytes
        return config
