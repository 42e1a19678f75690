"""Random operands, and holding a result against float64."""

import functools
from typing import Any

import numpy as np

from rankpin.kernels.runtime.dtypes import BF16, FP8, FP16, FP32, FP64, DType
from rankpin.kernels.runtime.errors import WrongResult
from rankpin.kernels.runtime.memory import numpy_type
from rankpin.kernels.runtime.packages import cupy

# The most that ‖result − reference‖ / ‖reference‖ may be, by type of operand: a few times what
# rounding to that type's result, or to tf32, gives.
TOLERANCES = {BF16: 4e-3, FP16: 6e-4, FP8: 4e-3, FP32: 1e-3, FP64: 1e-13}

# CuPy can hold fp8 but cannot convert it.
_TO_FP8 = """
    unsigned short pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
    bits = pair & 0xff;
"""


@functools.cache
def _fp8_rounder() -> Any:
    return cupy.ElementwiseKernel("float32 value", "uint8 bits", _TO_FP8, "round_to_fp8")


def normal(generator: Any, shape: tuple[int, ...], dtype: DType) -> Any:
    """Standard normal values: zeros or small integers would draw less power and run faster."""
    values = generator.standard_normal(shape, dtype="float64" if dtype is FP64 else "float32")
    if dtype is FP8:
        return _fp8_rounder()(values).view(numpy_type(FP8))
    return values.astype(numpy_type(dtype), copy=False)


def as_float64(array: Any) -> Any:
    if array.dtype.itemsize == 1:
        every_value = np.arange(256, dtype="uint8").view(array.dtype).astype("float64")
        return cupy.asarray(every_value)[array.view("uint8")]
    return array.astype("float64")


def relative_error(result: Any, expected: Any) -> float:
    """NaN if any element is, which no tolerance admits."""
    difference = cupy.square(as_float64(result) - expected).sum()
    return float(cupy.sqrt(difference / cupy.maximum(cupy.square(expected).sum(), 1e-300)))


def require_close(error: float, limit: float, out: Any, name: str, label: str) -> float:
    if not error <= limit or cupy.isnan(out).any():
        raise WrongResult(
            f"{name} is wrong on {label}: some element is NaN, or the relative error of "
            f"{error:.1e} is above {limit:.0e}"
        )
    return error
