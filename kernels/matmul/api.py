"""`rankpin.kernels.gemm`."""

import functools
import numbers
from dataclasses import dataclass
from typing import Any

from rankpin.kernels.matmul.call import prepare
from rankpin.kernels.matmul.product import RESULT_TYPES, Arguments, result_shape
from rankpin.kernels.runtime.device import Device, current_device
from rankpin.kernels.runtime.dtypes import DType
from rankpin.kernels.runtime.errors import BadArgument
from rankpin.kernels.runtime.launch_plan import LaunchPlan
from rankpin.kernels.runtime.memory import new_array, stream_handle
from rankpin.kernels.runtime.validate import real_number
from rankpin.kernels.runtime.views import Fingerprint, View, fingerprint_of, row_major_strides

_WARM_CALLS = 4096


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
    call = _shared_call(left, right, alpha, beta, scale_a, scale_b, device, handle, portable)
    if out is None:
        shape, dtype = call.result
        out = new_array(shape, dtype, handle)
        _plan_into_new(call, out.data.ptr).run()
    else:
        _plan_into(call, fingerprint_of(out, "out", handle)).run()
    return out


@dataclass(frozen=True, eq=False)
class _Call:
    """Every argument but `out`. Equal calls share one object, which is quick to look up."""

    a: Fingerprint
    b: Fingerprint
    alpha: float
    beta: float
    scale_a: Fingerprint | None
    scale_b: Fingerprint | None
    device: Device
    stream: int
    portable: bool

    @functools.cached_property
    def result(self) -> tuple[tuple[int, ...], DType]:
        """The shape and type of a new `out`."""
        if self.beta:
            raise BadArgument("beta scales the old contents of out, so it needs out")
        a, b = View.of(self.a, "a"), View.of(self.b, "b")
        return result_shape(a, b), RESULT_TYPES[a.dtype][0]

    def plan(self, out: View) -> LaunchPlan:
        a, b = View.of(self.a, "a"), View.of(self.b, "b")
        scale_a = self.scale_a and View.of(self.scale_a, "scale_a")
        scale_b = self.scale_b and View.of(self.scale_b, "scale_b")
        arguments = Arguments(a, b, out, self.alpha, self.beta, scale_a, scale_b)
        product = arguments.checked_product(self.device)
        return prepare(product, self.device, self.stream, force_portable=self.portable)


_shared_call = functools.lru_cache(maxsize=_WARM_CALLS)(_Call)


@functools.lru_cache(maxsize=_WARM_CALLS)
def _plan_into(call: _Call, out: Fingerprint) -> LaunchPlan:
    return call.plan(View.of(out, "out"))


@functools.lru_cache(maxsize=_WARM_CALLS)
def _plan_into_new(call: _Call, pointer: int) -> LaunchPlan:
    shape, dtype = call.result
    strides = row_major_strides(shape, dtype.size)
    return call.plan(View(pointer, dtype, shape, strides, call.device.index))


def _scale(scale: Any, name: str, stream: int) -> tuple[float, Fingerprint | None]:
    if scale is None:
        return 1.0, None
    if isinstance(scale, (float, numbers.Real)):
        return float(scale), None
    return 1.0, fingerprint_of(scale, name, stream)
