"""Loading a kernel and launching it.

CuPy owns the context, memory and streams. The launch itself goes to the driver, because CuPy
cannot ask for programmatic dependent launch, which lets a kernel set itself up while the one
before it finishes.
"""

import ctypes
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from rankpin.kernels.runtime.compiler import Source, cubin_of
from rankpin.kernels.runtime.device import (
    Device,
    allow_shared_bytes,
    checked,
    cluster_attribute,
    in_context,
    launch_attribute,
    make_current,
)
from rankpin.kernels.runtime.memory import scratch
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

    @functools.cached_property
    def resident_blocks(self) -> int:
        """How many blocks the GPU runs at once, of a kernel without clusters."""
        query = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor
        per_sm: int = checked(query(self.function, self.threads, self.shared_bytes))
        return per_sm * self.device.sms

    def configure(self, blocks: int, stream: int) -> Any:
        config = driver.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = blocks, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = self.threads, 1, 1
        config.sharedMemBytes = self.shared_bytes
        config.hStream = driver.CUstream(stream)
        attributes = [cluster_attribute(self.cluster_blocks)] if self.cluster_blocks > 1 else []
        if self.device.capability >= 90:
            attributes.append(early := launch_attribute("PROGRAMMATIC_STREAM_SERIALIZATION"))
            early.value.programmaticStreamSerializationAllowed = 1
        config.attrs, config.numAttrs = attributes, len(attributes)
        return config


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


class Launch:
    """A kernel with its arguments packed, so that each call costs one call to the driver."""

    def __init__(self, kernel: Kernel, blocks: int, stream: int, params: ctypes.Structure) -> None:
        padding = kernel.parameter_bytes - ctypes.sizeof(params)
        assert 0 <= padding < kernel.parameter_alignment, "Params differs between Python and CUDA"
        self._params = ctypes.create_string_buffer(bytes(params), kernel.parameter_bytes)
        self._pointers = (ctypes.c_void_p * 1)(ctypes.addressof(self._params))
        config = kernel.configure(blocks, stream)
        self.attempt = functools.partial(
            driver.cuLaunchKernelEx, config, kernel.function, ctypes.addressof(self._pointers), 0
        )


class Routine:
    """Launches that share scratch memory, made ready to run again and again on one stream."""

    def __init__(
        self, launches_at: Callable[[int], Iterable[Launch]], scratch_bytes: int, stream: int
    ) -> None:
        self._scratch_bytes, self._stream = scratch_bytes, stream
        # The pool keeps handing out the same few addresses.
        self._launches_at = functools.lru_cache(maxsize=8)(lambda base: [*launches_at(base)])

    def run(self) -> None:
        memory = scratch(self._scratch_bytes, self._stream) if self._scratch_bytes else None
        for launch in self._launches_at(0 if memory is None else memory.ptr):
            in_context(launch.attempt)
