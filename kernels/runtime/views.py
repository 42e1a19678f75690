"""Reading where an array's elements are, from CuPy, PyTorch or DLPack, without a copy."""

import ctypes
import functools
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from rankpin.kernels.runtime.dtypes import STORED, DType
from rankpin.kernels.runtime.errors import BadArgument, BadType
from rankpin.kernels.runtime.packages import cupy

_DLPACK_CUDA, _DLPACK_MANAGED = 2, 13
_LEGACY_STREAM = 1  # DLPack's name for stream 0


# All that tells one array from another, in its owner's terms: pointer, element type, shape,
# strides, whether those count bytes, and device. A warm call makes only these, which are quick.
Fingerprint = tuple[int, Hashable, Sequence[int], Sequence[int], bool, int]


class View(NamedTuple):
    """Strides are in bytes."""

    pointer: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    device: int

    @classmethod
    def of(cls, fingerprint: Fingerprint, name: str) -> "View":
        pointer, foreign_type, shape, strides, in_bytes, device = fingerprint
        dtype = _stored_type(foreign_type) or _refuse_type(name, foreign_type)
        unit = 1 if in_bytes else dtype.size
        return cls(pointer, dtype, tuple(shape), tuple(unit * each for each in strides), device)


def fingerprint_of(array: Any, name: str, stream: int) -> Fingerprint:
    """`name` is the argument's, for errors; `stream` is where the array is about to be used."""
    if isinstance(array, cupy.ndarray):
        memory = array.data
        return memory.ptr, array.dtype, array.shape, array.strides, True, memory.device_id
    if is_torch_type(array.__class__) and array.is_cuda:  # its DLPack export takes several µs
        return array.data_ptr(), array.dtype, array.shape, array.stride(), False, array.get_device()
    if not hasattr(array, "__dlpack_device__"):
        raise BadType(f"{name} must be a CuPy or DLPack array, not {type(array).__name__}")
    if array.__dlpack_device__()[0] not in (_DLPACK_CUDA, _DLPACK_MANAGED):
        raise BadArgument(f"{name} is not on an NVIDIA GPU; copy it there with cupy.asarray")
    return _from_dlpack(array.__dlpack__(stream=stream or _LEGACY_STREAM))


def view_of(array: Any, name: str, stream: int) -> View:
    return View.of(fingerprint_of(array, name, stream), name)


def _is_torch_type(kind: type) -> bool:
    """Pass an array's `__class__`, which sees through proxies as `isinstance` does."""
    torch = sys.modules.get("torch")
    return torch is not None and issubclass(kind, torch.Tensor)


is_torch_type: Callable[[type], bool] = functools.lru_cache(maxsize=64)(_is_torch_type)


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
        known = (each for each in STORED if (each.dlpack_code, 8 * each.size, 1) == self)
        return next((each.numpy for each in known), f"DLPack (code, bits, lanes) = {self[:]}")


@functools.cache
def _stored_type(foreign: Hashable) -> DType | None:
    name = str(foreign).removeprefix("torch.")
    return next((dtype for dtype in STORED if dtype.numpy == name), None)


def _refuse_type(name: str, foreign: object) -> DType:
    supported = ", ".join(dtype.numpy for dtype in STORED)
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


def _from_dlpack(capsule: object) -> Fingerprint:
    """Read the capsule without consuming it. `cupy.from_dlpack` would refuse fp8."""
    tensor = _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    dtype = _DLPackType(tensor.code, tensor.bits, tensor.lanes)
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tensor.strides[: tensor.ndim] if tensor.strides else row_major_strides(shape, 1)
    return tensor.data + tensor.byte_offset, dtype, shape, tuple(strides), False, tensor.device_id
