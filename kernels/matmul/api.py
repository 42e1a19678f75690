"""`rankpin.kernels.gemm`."""

import functools
import numbers
from typing import Any

from rankpin.kernels.dtypes import DType
from rankpin.kernels.errors import BadArgument
from rankpin.kernels.matmul.call import prepare
from rankpin.kernels.matmul.product import RESULT_TYPES, Arguments, result_shape
from rankpin.kernels.runtime.device import Device, current_device
from rankpin.kernels.runtime.launch import Routine
from rankpin.kernels.runtime.memory import new_array, stream_handle
from rankpin.kernels.runtime.validate import real_number
from rankpin.kernels.runtime.views import Fingerprint, View, fingerprint_of


def gemm(
    a: Any,
    b: Any,
    out: Any = None,
    stream: Any = None,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    scale_a: Any = None,
    scale_b: Any = None,
    portable: bool = False,
) -> Any:
    """Queue `out = alpha * (a @ b) + beta * out` on `stream`, and return `out`.

    `a` and `b` are CuPy or DLPack arrays with any strides, and a leading batch axis if wanted.
    They hold bfloat16, float16, float8_e4m3fn, float32 (multiplied as tf32) or float64.
    Without `out` the result is a new CuPy array of the same type, or bfloat16 for fp8.

    `scale_a` and `scale_b` multiply the operands. Each is a number or, for fp8, a float32 array
    with one value, or one for each row of `a` or column of `b`.
    `portable` forces the kernel that GPUs other than Hopper get.
    """
    device = current_device()
    handle = stream_handle(stream, a)
    left, right = fingerprint_of(a, "a", handle), fingerprint_of(b, "b", handle)
    if type(alpha) is not float or type(beta) is not float:
        alpha, beta = real_number(alpha, "alpha"), real_number(beta, "beta")
    if scale_a is not None or scale_b is not None:
        factor_a, scale_a = _scale(scale_a, "scale_a", handle)
        factor_b, scale_b = _scale(scale_b, "scale_b", handle)
        alpha *= factor_a * factor_b
    if out is None:
        if beta:
            raise BadArgument("beta scales the old contents of out, so it needs out")
        out = new_array(*_result_of(left, right), handle)
    result = fingerprint_of(out, "out", handle)
    _prepared(left, right, result, alpha, beta, scale_a, scale_b, device, handle, portable).run()
    return out


@functools.lru_cache(maxsize=4096)
def _result_of(a: Fingerprint, b: Fingerprint) -> tuple[tuple[int, ...], DType]:
    left, right = View.of(a, "a"), View.of(b, "b")
    return result_shape(left, right), RESULT_TYPES[left.dtype][0]


@functools.lru_cache(maxsize=4096)
def _prepared(
    a: Fingerprint,
    b: Fingerprint,
    out: Fingerprint,
    alpha: float,
    beta: float,
    scale_a: Fingerprint | None,
    scale_b: Fingerprint | None,
    device: Device,
    stream: int,
    portable: bool,
) -> Routine:
    matrices = View.of(a, "a"), View.of(b, "b"), View.of(out, "out")
    scales = scale_a and View.of(scale_a, "scale_a"), scale_b and View.of(scale_b, "scale_b")
    product = Arguments(*matrices, alpha, beta, *scales).checked_product(device)
    return prepare(product, device, stream, force_portable=portable)


def _scale(scale: Any, name: str, stream: int) -> tuple[float, Fingerprint | None]:
    if scale is None:
        return 1.0, None
    if isinstance(scale, (float, numbers.Real)):
        return float(scale), None
    return 1.0, fingerprint_of(scale, name, stream)
