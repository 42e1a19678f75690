"""Loading a kernel and launching it.

CuPy owns the context, memory and streams. The launch itself goes to the driver, because CuPy
cannot ask for programmatic dependent launch, which lets a kernel set itself up while the one
before it finishes.
"""

import contextlib
import ctypes
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from ctypes import addressof
from dataclasses import dataclass
from typing import Any

from rankpin.kernels.runtime.addresses import Address, split
from rankpin.kernels.runtime.capture import beside_any_capture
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
from rankpin.kernels.runtime.packages import driver
from rankpin.kernels.runtime.tensor_map import TensorMap, move_map

_MAP_ALIGNMENT = 64
_REMEMBERED_CONFIGS = 4096

_recorded: list["KernelLaunch"] | None = None  # while a trace is being taken


@dataclass(frozen=True, eq=False)
class Kernel:
    source: Source
    device: Device
    module: Any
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
    def attributes(self) -> list[Any]:
        """That each of its launches has."""
        attributes = [cluster_attribute(self.cluster_blocks)] if self.cluster_blocks > 1 else []
        if self.dependent_launch:
            attributes.append(dependent := launch_attribute("PROGRAMMATIC_STREAM_SERIALIZATION"))
            dependent.value.programmaticStreamSerializationAllowed = 1
        return attributes

    @functools.cached_property
    def resident_blocks(self) -> int:
        """How many blocks the GPU runs at once, of a kernel without clusters."""
        query = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor
        per_sm: int = checked(query(self.function, self.threads, self.shared_bytes))
        return per_sm * self.device.sms


def load(source: Source, device: Device) -> Kernel:
    if _recorded is not None:
        source = dataclasses.replace(source, traced=True)
    return _load(source, device)


@functools.cache
def _load(source: Source, device: Device) -> Kernel:
    cubin = cubin_of(source, device.architecture)
    make_current(device)
    with beside_any_capture():
        module = checked(driver.cuModuleLoadData(cubin))
    function = checked(driver.cuModuleGetFunction(module, source.name.encode()))
    address, size = checked(driver.cuModuleGetGlobal(module, b"launch_traits"))
    traits = (ctypes.c_int * (size // 4))()
    # On a stream of its own, so that loading waits for nothing that the caller has queued.
    with beside_any_capture():
        stream = checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
        checked(driver.cuMemcpyDtoHAsync(addressof(traits), address, size, stream))
        checked(driver.cuStreamSynchronize(stream))
        checked(driver.cuStreamDestroy(stream))
    kernel = Kernel(source, device, module, function, *traits)
    allow_shared_bytes(function, kernel.shared_bytes)
    return kernel


@contextlib.contextmanager
def instrumented() -> Iterator[list["KernelLaunch"]]:
    """Launches that are packed in the block use their kernels' traced builds, and are listed."""
    global _recorded
    _recorded = []
    try:
        yield _recorded
    finally:
        _recorded = None


@dataclass(slots=True)
class _MapField:
    arguments: TensorMap
    slot: int
    offset: int
    encoded_for: int | None = None  # the tensor's address


class KernelLaunch:
    """A kernel with its parameters packed, whose addresses may be symbolic.

    Under its plan's lock, `blocks` and the numbers in `params` may be changed between runs.
    """

    def __init__(self, kernel: Kernel, blocks: int, params: ctypes.Structure) -> None:
        size = ctypes.sizeof(params)
        padding = kernel.parameter_bytes - size
        assert 0 <= padding < kernel.parameter_alignment, "Params differs between Python and CUDA"
        self.kernel, self.blocks = kernel, blocks
        buffer = bytearray(kernel.parameter_bytes + _MAP_ALIGNMENT)
        unaligned = addressof(ctypes.c_char.from_buffer(buffer))
        start = -unaligned % _MAP_ALIGNMENT
        buffer[start : start + size] = bytes(params)
        self.params: Any = type(params).from_buffer(buffer, start)
        self._start = unaligned + start
        self._arguments = ctypes.c_void_p(self._start)
        self._words = memoryview(buffer)[start : start + size // 8 * 8].cast("Q")

        pointers, maps = _relocatable_fields(type(params))
        words = [offset // 8 for offset in pointers]
        self._pointers = [(at, *split(self._words[at])) for at in words if self._words[at]]
        self._maps: dict[int, _MapField] = {}
        for offset in maps:
            arguments = TensorMap.from_buffer_copy(params, offset)
            if arguments.swizzle:
                self._maps[offset] = _MapField(arguments, *split(arguments.address))
        self._bases: Sequence[int] | None = None
        if _recorded is not None:
            _recorded.append(self)

    def edit_map(self, offset: int) -> TensorMap:
        """The arguments of the map at byte `offset` of the parameters, to be encoded anew."""
        field = self._maps[offset]
        field.encoded_for = self._bases = None
        return field.arguments

    def bind(self, bases: Sequence[int]) -> None:
        """Relocate every address, given where each slot really is."""
        if bases == self._bases:
            return
        self._bases, words = None, self._words
        for at, slot, offset in self._pointers:
            words[at] = bases[slot] + offset
        for offset, field in self._maps.items():
            address = bases[field.slot] + field.offset
            if address != field.encoded_for:
                write = field.arguments.encode if field.encoded_for is None else move_map
                if write(self._start + offset, address):  # perhaps this thread has no context yet
                    make_current(self.kernel.device)
                    checked((driver.CUresult(write(self._start + offset, address)),))
                field.encoded_for = address
        self._bases = bases

    def enqueue(self, stream: int) -> None:
        config, arguments = _config(self.kernel, self.blocks, stream), self._arguments
        in_context(driver.cuLaunchKernelEx, config, self.kernel.function, addressof(arguments), 0)

    def add_to(self, graph: Any) -> Any:
        """As a node of a CUDA graph, which takes its own copy of the parameters."""
        kernel = self.kernel
        params = _sized(driver.CUDA_KERNEL_NODE_PARAMS(), kernel, self.blocks)
        params.func, params.kernelParams = kernel.function, addressof(self._arguments)
        node = checked(driver.cuGraphAddKernelNode(graph, [], 0, params))
        if kernel.cluster_blocks > 1:
            value = driver.CUkernelNodeAttrValue()
            value.clusterDim.x, value.clusterDim.y, value.clusterDim.z = kernel.cluster_blocks, 1, 1
            name = driver.CUkernelNodeAttrID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
            checked(driver.cuGraphKernelNodeSetAttribute(node, name, value))
        return node


@functools.cache
def _relocatable_fields(kind: Any) -> tuple[list[int], list[int]]:
    """The byte offsets of the addresses, and of the tensor maps, in a ctypes type."""
    if kind is Address:
        return [0], []
    if kind is TensorMap:
        return [], [0]
    if issubclass(kind, ctypes.Array):
        step = ctypes.sizeof(kind._type_)
        parts = [(at, kind._type_) for at in range(0, ctypes.sizeof(kind), step)]
    else:
        parts = [(getattr(kind, name).offset, part) for name, part in getattr(kind, "_fields_", ())]
    pointers, maps = (
        [at + inner for at, part in parts for inner in _relocatable_fields(part)[which]]
        for which in (0, 1)
    )
    return pointers, maps


@functools.lru_cache(maxsize=_REMEMBERED_CONFIGS)
def _config(kernel: Kernel, blocks: int, stream: int) -> Any:
    config = _sized(driver.CUlaunchConfig(), kernel, blocks)
    config.hStream = driver.CUstream(stream)
    config.attrs, config.numAttrs = kernel.attributes, len(kernel.attributes)
    return config


def _sized(config: Any, kernel: Kernel, blocks: int) -> Any:
    config.gridDimX, config.gridDimY, config.gridDimZ = blocks, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = kernel.threads, 1, 1
    config.sharedMemBytes = kernel.shared_bytes
    return config
