"""Reading where an array's elements are, from CuPy, PyTorch or DLPack, without a copy."""

import ctypes
import functools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from rankpin.kernels.dtypes import STORED, DType
from rankpin.kernels.errors import BadArgument, BadType
from rankpin.kernels.runtime.packages import cupy

_DLPACK_CUDA, _DLPACK_MANAGED = 2, 13
_LEGACY_STREAM = 1  # DLPack's name for stream 0


class View(NamedTuple):
    """A tuple, since it is made and hashed on every call. Strides are in bytes."""

    pointer: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    device: int


def view_of(array: Any, name: str, stream: int) -> View:
    """`name` is the argument's, for errors; `stream` is where the array is about to be used."""
    if isinstance(array, cupy.ndarray):
        memory = array.data
        dtype = _stored_type(array.dtype) or _refuse_type(name, array.dtype)
        return View(memory.ptr, dtype, array.shape, array.strides, memory.device_id)
    if is_torch_tensor(array) and array.is_cuda:  # its DLPack export alone takes several µs
        dtype = _stored_type(array.dtype) or _refuse_type(name, array.dtype)
        strides = tuple([stride * dtype.size for stride in array.stride()])
        return View(array.data_ptr(), dtype, tuple(array.shape), strides, array.get_device())
    if not hasattr(array, "__dlpack_device__"):
        raise BadType(f"{name} must be a CuPy or DLPack array, not {type(array).__name__}")
    if array.__dlpack_device__()[0] not in (_DLPACK_CUDA, _DLPACK_MANAGED):
        raise BadArgument(f"{name} is not on an NVIDIA GPU; copy it there with cupy.asarray")
    return _from_dlpack(array.__dlpack__(stream=stream or _LEGACY_STREAM), name)


def is_torch_tensor(array: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def row_major_strides(shape: Sequence[int], element_size: int) -> tuple[int, ...]:
    strides = [element_size]
    for extent in reversed(shape):
        strides.insert(0, strides[0] * extent)
    return tuple(strides[1:])


@functools.cache
def _stored_type(foreign: object) -> DType | None:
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


def _from_dlpack(capsule: object, name: str) -> View:
    """Read the capsule without consuming it. `cupy.from_dlpack` would refuse fp8."""
    tensor = _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    kind = (tensor.code, tensor.bits, tensor.lanes)
    matches = (dtype for dtype in STORED if (dtype.dlpack_code, 8 * dtype.size, 1) == kind)
    dtype = next(matches, None) or _refuse_type(name, f"DLPack (code, bits, lanes) = {kind}")
    shape = tuple(tensor.shape[: tensor.ndim])
    if tensor.strides:
        strides = tuple(stride * dtype.size for stride in tensor.strides[: tensor.ndim])
    else:
        strides = row_major_strides(shape, dtype.size)
    return View(tensor.data + tensor.byte_offset, dtype, shape, strides, tensor.device_id)
