"""Describing a tensor to TMA."""

import ctypes
import functools
from collections.abc import Sequence

from rankpin.kernels.runtime.device import in_context
from rankpin.kernels.runtime.dtypes import DType
from rankpin.kernels.runtime.packages import driver

ALIGNMENT = 16  # bytes, of the address and of every stride
_RANK = 4

# For the fields of a ctypes mirror of a kernel's Params. They come first, to stay aligned.
TensorMap = ctypes.c_uint64 * 16


def tensor_map(
    dtype: DType,
    pointer: int,
    extents: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
) -> ctypes.Array[ctypes.c_uint64]:
    """Up to four dimensions, contiguous one first, in elements; `strides` leaves that one out.

    The box's rows must be 32, 64 or 128 bytes, and are swizzled to match.
    """
    extents = [*extents, 1, 1][:_RANK]
    outer = zip(extents[1:], [*strides, 0, 0], strict=False)
    byte_strides = [stride * dtype.size if extent > 1 else 0 for extent, stride in outer]
    encode = functools.partial(
        driver.cuTensorMapEncodeTiled,
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{dtype.tensor_map}"),
        _RANK,
        pointer,
        [*map(driver.cuuint64_t, extents)],
        [*map(driver.cuuint64_t, byte_strides)],
        [*map(driver.cuuint32_t, [*box, 1, 1][:_RANK])],
        [driver.cuuint32_t(1)] * _RANK,
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{box[0] * dtype.size}B"),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    _, encoded = in_context(encode)
    return TensorMap.from_buffer_copy(TensorMap.from_address(encoded.getPtr()))
