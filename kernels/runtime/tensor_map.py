"""Describing a tensor to TMA.

The driver is called through ctypes here: cuda.bindings wraps every number in an object of its
own, and cannot write a map in place.
"""

import ctypes
import functools
import struct
from collections.abc import Sequence
from ctypes import c_int, c_uint32, c_uint64, c_void_p
from typing import Any

from rankpin.kernels.runtime.dtypes import DType

ALIGNMENT = 16  # bytes, of the address and of every stride
_RANK = 4

# Values from cuda.h.
_SWIZZLES = {32: 1, 64: 2, 128: 3}
_INTERLEAVE_NONE, _L2_PROMOTION_128B, _FILL_WITH_ZEROS = 0, 2, 0

_FIELDS = struct.Struct("8Q4I2i40x")
_UNIT_STEPS = (c_uint32 * _RANK)(*[1] * _RANK)


class TensorMap(ctypes.Structure):
    """A field of a kernel's parameters; such fields come first, to stay aligned.

    It holds the arguments of the map, which the launch encodes over it once the address is known.
    """

    _fields_ = (
        ("address", c_uint64),
        ("extents", c_uint64 * _RANK),
        ("byte_strides", c_uint64 * (_RANK - 1)),
        ("box", c_uint32 * _RANK),
        ("data_type", c_int),
        ("swizzle", c_int),  # 0 in a map that the kernel does not use
        ("padding", c_uint64 * 5),
    )

    def encode(self, target: int, address: int) -> int:
        """Write the map at host address `target`, for a tensor at `address`. Gives the status."""
        at = ctypes.addressof(self)
        status: int = _driver().cuTensorMapEncodeTiled(
            *(target, self.data_type, _RANK, address, at + _EXTENTS, at + _STRIDES, at + _BOX),
            *(_UNIT_STEPS, _INTERLEAVE_NONE, self.swizzle, _L2_PROMOTION_128B, _FILL_WITH_ZEROS),
        )
        return status


_EXTENTS, _STRIDES = TensorMap.extents.offset, TensorMap.byte_strides.offset
_BOX = TensorMap.box.offset


def tensor_map(
    dtype: DType, pointer: int, extents: Sequence[int], strides: Sequence[int], box: Sequence[int]
) -> TensorMap:
    """Up to four dimensions, contiguous one first, in elements; `strides` leaves that one out.

    The box's rows must be 32, 64 or 128 bytes, and are swizzled to match.
    """
    size, extents = dtype.size, (*extents, 1, 1)[:_RANK]
    outer = zip(extents[1:], (*strides, 0, 0), strict=False)
    byte_strides = [stride * size if extent > 1 else 0 for extent, stride in outer]
    kind = dtype.tensor_map_code, _SWIZZLES[box[0] * size]
    packed = _FIELDS.pack(pointer, *extents, *byte_strides, *(*box, 1, 1)[:_RANK], *kind)
    return TensorMap.from_buffer_copy(packed)


def move_map(target: int, address: int) -> int:
    """Point the encoded map at `target` to another tensor of the same shape. Gives the status."""
    status: int = _driver().cuTensorMapReplaceAddress(target, address)
    return status


@functools.cache
def _driver() -> Any:
    library = ctypes.PyDLL("libcuda.so.1")  # these calls are too short to give up the GIL for
    library.cuTensorMapReplaceAddress.argtypes = c_void_p, c_void_p
    library.cuTensorMapEncodeTiled.argtypes = c_void_p, c_int, c_int, *[c_void_p] * 5, *[c_int] * 4
    return library
