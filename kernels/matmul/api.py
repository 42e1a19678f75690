"""`rankpin.kernels.gemm`."""

import functools
import numbers
from typing import Any

from rankpin.kernels.errors import BadArgument, BadType
from rankpin.kernels.matmul.call import prepare
from rankpin.kernels.matmul.product import RESULT_TYPES, Arguments, result_shape
from rankpin.kernels.runtime.device import Device, current_device
from rankpin.kernels.runtime.launch import Routine
from rankpin.kernels.runtime.memory import new_array, stream_handle
from rankpin.kernels.runtime.views import View, view_of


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
    left, right = view_of(a, "a", handle), view_of(b, "b", handle)
    alpha, beta = _number(alpha, "alpha"), _number(beta, "beta")
    factor_a, scales_a = _scale(scale_a, "scale_a", handle)
    factor_b, scales_b = _scale(scale_b, "scale_b", handle)
    if out is None:
        if beta:
            raise BadArgument("beta scales the old contents of out, so it needs out")
        out = new_array(result_shape(left, right), RESULT_TYPES[left.dtype][0], handle)
    result = view_of(out, "out", handle)
    arguments = Arguments(
        left, right, result, alpha * factor_a * factor_b, beta, scales_a, scales_b
    )
    _prepared(arguments, device, handle, portable).run()
    return out


@functools.lru_cache(maxsize=4096)
def _prepared(arguments: Arguments, device: Device, stream: int, portable: bool) -> Routine:
    return prepare(arguments.checked_product(device), device, stream, force_portable=portable)


def _number(value: object, name: str) -> float:
    if not isinstance(value, (float, numbers.Real)):  # float first: the abstract check is slow
        raise BadType(f"{name} must be a real number, not {type(value).__name__}")
    return float(value)


def _scale(scale: Any, name: str, stream: int) -> tuple[float, View | None]:
    if scale is None:
        return 1.0, None
    if isinstance(scale, (float, numbers.Real)):
        return float(scale), None
    return 1.0, view_of(scale, name, stream)
