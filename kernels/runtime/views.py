"""Reading where an array's elements are, from CuPy, PyTorch or DLPack, without a copy."""

import ctypes
import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from rankpin.kernels.runtime.addresses import LINE_BYTES, placeholder
from rankpin.kernels.runtime.dtypes import INT32, STORED, DType
from rankpin.kernels.runtime.errors import BadArgument, BadType
from rankpin.kernels.runtime.packages import cupy
from rankpin.kernels.runtime.streams import is_torch_type, torch_stream, wait_for

_DLPACK_CUDA, _DLPACK_MANAGED = 2, 13
_LEGACY_STREAM = 1  # DLPack's name for stream 0


# All that a plan may know of an array, in its owner's terms, which are quick to read: its offset in
# a cache line, element type, shape, strides, whether those count bytes, and device.
Fingerprint = tuple[int, Hashable, Sequence[int], Sequence[int], bool, int]


class View(NamedTuple):
    """Strides are in bytes."""

    pointer: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    device: int

    @classmethod
    def of(
        cls, fingerprint: Fingerprint, name: str, position: int, types: tuple[DType, ...] = STORED
    ) -> "View":
        """At a symbolic address: the one that a plan's run gives at `position`."""
        offset, foreign_type, shape, strides, in_bytes, device = fingerprint
        dtype = stored_type(foreign_type, name, types)
        strides = strides if in_bytes else [dtype.size * each for each in strides]
        return cls(placeholder(position) + offset, dtype, tuple(shape), tuple(strides), device)


def inspect(array: Any, name: str, stream: int) -> tuple[int, Fingerprint]:
    """The address of an array that is about to be used on `stream`, and all else about it.

    As DLPack has it, `stream` then waits for what a foreign array's owner has queued.
    """
    if isinstance(array, cupy.ndarray):
        memory = array.data
        at, device = memory.ptr, memory.device_id
        return at, (at % LINE_BYTES, array.dtype, array.shape, array.strides, True, device)
    if is_torch_type(array.__class__) and array.is_cuda:  # its DLPack export takes several µs
        found = inspect_tensor(array)
        if (producer := torch_stream(array.get_device())) != stream:
            wait_for(producer, stream)
        return found
    if not hasattr(array, "__dlpack_device__"):
        raise BadType(f"{name} must be a CuPy or DLPack array, not {type(array).__name__}")
    if array.__dlpack_device__()[0] not in (_DLPACK_CUDA, _DLPACK_MANAGED):
        raise BadArgument(f"{name} is not on an NVIDIA GPU; copy it there with cupy.asarray")
    return _from_dlpack(array.__dlpack__(stream=stream or _LEGACY_STREAM))


def inspect_tensor(tensor: Any) -> tuple[int, Fingerprint]:
    at, device = tensor.data_ptr(), tensor.get_device()
    return at, (at % LINE_BYTES, tensor.dtype, tensor.shape, tensor.stride(), False, device)


def view_of(array: Any, name: str, stream: int) -> View:
    """At its real address."""
    address, fingerprint = inspect(array, name, stream)
    return View.of(fingerprint, name, 0)._replace(pointer=address)


def row_major_strides(shape: Sequence[int], element_size: int) -> tuple[int, ...]:
    strides = [element_size]
    for extent in reversed(shape):
        strides.insert(0, strides[0] * extent)
    return tuple(strides[1:])


class _DLPackType(NamedTuple):
    code: int
    bits: int
    lanes: int

    def __str__(self) -> str:
        known = (each for each in (*STORED, INT32) if (each.dlpack_code, 8 * each.size, 1) == self)
        return next((each.numpy for each in known), f"DLPack (code, bits, lanes) = {self[:]}")


@functools.cache
def stored_type(foreign: Hashable, name: str, types: tuple[DType, ...] = STORED) -> DType:
    """Ours for a NumPy, PyTorch or DLPack type, which the argument `name` has."""
    for dtype in types:
        if dtype.numpy == str(foreign).removeprefix("torch."):
            return dtype
    supported = ", ".join(dtype.numpy for dtype in types)
    raise BadType(f"{name} has elements of type {foreign}; kernels take {supported}")


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _from_dlpack(capsule: object) -> tuple[int, Fingerprint]:
    """Read the capsule without consuming it. `cupy.from_dlpack` would refuse fp8."""
    tensor = _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    dtype = _DLPackType(tensor.code, tensor.bits, tensor.lanes)
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tensor.strides[: tensor.ndim] if tensor.strides else row_major_strides(shape, 1)
    at = tensor.data + tensor.byte_offset
    return at, (at % LINE_BYTES, dtype, shape, tuple(strides), False, tensor.device_id)
