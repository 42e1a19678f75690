"""Describing a tensor to TMA.

The driver is called through ctypes here: cuda.bindings wraps every number in an object of its
own, and cannot write a map in place.
"""

import ctypes
import functools
import struct
from collections.abc import Sequence
from ctypes import byref, c_int, c_uint32, c_uint64, c_void_p
from typing import Any

from rankpin.kernels.runtime.dtypes import DType

ALIGNMENT = 16  # bytes, of the address and of every stride
_RANK = 4

# Values from cuda.h.
_SWIZZLES = {32: 1, 64: 2, 128: 3}
_INTERLEAVE_NONE, _L2_PROMOTION_128B, _FILL_WITH_ZEROS = 0, 2, 0

_FIELDS = struct.Struct("8Q4I2i40x")
_FOUR_EXTENTS, _LAYOUT = struct.Struct("4Q"), struct.Struct("7Q")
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
        arrays = byref(self, _EXTENTS), byref(self, _STRIDES), byref(self, _BOX)
        status: int = _driver().cuTensorMapEncodeTiled(
            *(c_void_p(target), self.data_type, _RANK, c_void_p(address), *arrays),
            *(_UNIT_STEPS, _INTERLEAVE_NONE, self.swizzle, _L2_PROMOTION_128B, _FILL_WITH_ZEROS),
        )
        return status

    def restride(self, rows: int, byte_strides: Sequence[int]) -> None:
        """Give it another extent along the second dimension, and other strides."""
        columns, _, third, fourth = _FOUR_EXTENTS.unpack_from(self, _EXTENTS)
        _LAYOUT.pack_into(self, _EXTENTS, *_layout((columns, rows, third, fourth), byte_strides))


_EXTENTS, _STRIDES = TensorMap.extents.offset, TensorMap.byte_strides.offset
_BOX = TensorMap.box.offset


def tensor_map(
    dtype: DType, pointer: int, extents: Sequence[int], strides: Sequence[int], box: Sequence[int]
) -> TensorMap:
    """Up to four dimensions, contiguous one first, in elements; `strides` leaves that one out.

    The box's rows must be 32, 64 or 128 bytes, and are swizzled to match.
    """
    size = dtype.size
    byte_strides = [stride * size for stride in (*strides, 0, 0)[: _RANK - 1]]
    layout = _layout((*extents, 1, 1)[:_RANK], byte_strides)
    kind = dtype.tensor_map_code, _SWIZZLES[box[0] * size]
    packed = _FIELDS.pack(pointer, *layout, *(*box, 1, 1)[:_RANK], *kind)
    return TensorMap.from_buffer_copy(packed)


def _layout(extents: Sequence[int], byte_strides: Sequence[int]) -> tuple[int, ...]:
    """A map's extents and strides. An axis of one element may have any stride, but not in TMA."""
    (_, second, third, fourth), (a, b, c) = extents, byte_strides
    return *extents, a * (second > 1), b * (third > 1), c * (fourth > 1)


def move_map(target: int, address: int) -> int:
    """Point the encoded map at `target` to another tensor of the same shape. Gives the status."""
    status: int = _driver().cuTensorMapReplaceAddress(c_void_p(target), c_void_p(address))
    return status


@functools.cache
def _driver() -> Any:
    """Its calls are too short to give up the GIL for, and `argtypes` would slow them."""
    return ctypes.PyDLL("libcuda.so.1")
