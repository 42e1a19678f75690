"""`rankpin.kernels.gemm`."""

import functools
import numbers
from typing import Any

from rankpin.kernels.matmul.call import prepare
from rankpin.kernels.matmul.product import Arguments, result_shape, result_type
from rankpin.kernels.runtime.device import Device, current_device
from rankpin.kernels.runtime.dtypes import DType
from rankpin.kernels.runtime.errors import BadArgument
from rankpin.kernels.runtime.launch_plan import REMEMBERED_PLANS, LaunchPlan
from rankpin.kernels.runtime.memory import new_array
from rankpin.kernels.runtime.streams import stream_handle
from rankpin.kernels.runtime.validate import real_number
from rankpin.kernels.runtime.views import Fingerprint, View, inspect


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
    (a_at, left), (b_at, right) = inspect(a, "a", handle), inspect(b, "b", handle)
    if type(alpha) is not float or type(beta) is not float:
        alpha, beta = real_number(alpha, "alpha"), real_number(beta, "beta")
    scale_a_at = scale_b_at = 0
    if scale_a is not None or scale_b is not None:
        factor_a, scale_a_at, scale_a = _scale(scale_a, "scale_a", handle)
        factor_b, scale_b_at, scale_b = _scale(scale_b, "scale_b", handle)
        alpha *= factor_a * factor_b
    if out is None:
        if beta:
            raise BadArgument("beta scales the old contents of out, so it needs out")
        out = new_array(*_result_of(left, right), handle)
    out_at, result = inspect(out, "out", handle)
    plan = plan_of(device, left, right, result, alpha, beta, scale_a, scale_b, portable)
    plan.run(handle, (a_at, b_at, out_at, scale_a_at, scale_b_at))
    return out


@functools.lru_cache(maxsize=REMEMBERED_PLANS)
def plan_of(
    device: Device,
    a: Fingerprint,
    b: Fingerprint,
    out: Fingerprint,
    alpha: float = 1.0,
    beta: float = 0.0,
    scale_a: Fingerprint | None = None,
    scale_b: Fingerprint | None = None,
    portable: bool = False,
) -> LaunchPlan:
    """To be run on the addresses of the arrays, in this order."""
    arguments = Arguments(
        View.of(a, "a", 0),
        View.of(b, "b", 1),
        View.of(out, "out", 2),
        alpha,
        beta,
        scale_a and View.of(scale_a, "scale_a", 3),
        scale_b and View.of(scale_b, "scale_b", 4),
    )
    return prepare(arguments, device, portable)


@functools.lru_cache(maxsize=REMEMBERED_PLANS)
def _result_of(a: Fingerprint, b: Fingerprint) -> tuple[tuple[int, ...], DType]:
    left, right = View.of(a, "a", 0), View.of(b, "b", 1)
    dtype = result_type(left.dtype, right.dtype)
    return result_shape(left.shape, right.shape), dtype


def _scale(scale: Any, name: str, stream: int) -> tuple[float, int, Fingerprint | None]:
    """A factor, or else an array's address and fingerprint."""
    if scale is None:
        return 1.0, 0, None
    if isinstance(scale, (float, numbers.Real)):
        return float(scale), 0, None
    return 1.0, *inspect(scale, name, stream)
