"""All that one attention is given, and the checks that it must pass."""

import math
from typing import NamedTuple

from rankpin.kernels.fused_attention.shape import Shape
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.dtypes import BF16, FP16, FP32
from rankpin.kernels.runtime.errors import BadArgument, BadType
from rankpin.kernels.runtime.tensor_map import ALIGNMENT
from rankpin.kernels.runtime.validate import OverlapCheck, check_arrays
from rankpin.kernels.runtime.views import View, row_major_strides

TYPES = (BF16, FP16)
DIMS = (64, 128, 256)
MAX_LENGTH = 2**24  # times 64 packed heads, a row number still fits 32 bits
MAX_ROWS = 2**30  # batch × heads × queries
_MAX_SCALE = 1e30


class Arguments(NamedTuple):
    """A tuple, since it is made and hashed on every call."""

    q: View
    k: View
    v: View
    out: View
    lse: View | None
    causal: bool
    scale: float

    @property
    def shape(self) -> Shape:
        return Shape.of(self.q.shape, self.k.shape, self.v.shape, self.causal)

    def check(self, device: Device) -> OverlapCheck:
        shape, (q, k, v, out, lse, _, scale) = self.shape, self
        check_shape(shape)
        if q.dtype not in TYPES or {k.dtype, v.dtype, out.dtype} != {q.dtype}:
            given = ", ".join(view.dtype.numpy for view in (q, k, v, out))
            raise BadType(f"q, k, v and out must all be bfloat16 or all float16, not {given}")
        if out.shape != q.shape:
            raise BadArgument(f"out must have the shape of q, {q.shape}, not {out.shape}")
        if not abs(scale) <= _MAX_SCALE:
            raise BadArgument(f"scale must lie between ±{_MAX_SCALE:g}, not {scale}")
        inputs, outputs = {"q": q, "k": k, "v": v}, {"out": out}
        for name, view in (inputs | outputs).items():
            _check_layout(name, view)
        check = check_arrays(device, inputs, outputs | ({"lse": lse} if lse else {}))
        if lse:
            _check_lse(lse, q.shape[:3])
        return check


def check_shape(shape: Shape) -> None:
    if shape.dim not in DIMS:
        raise BadArgument(
            f"attention supports head dims {', '.join(map(str, DIMS))}, not {shape.dim}; "
            "pad a smaller one with zeros, and pass the scale that it had"
        )
    if max(shape.queries, shape.keys) > MAX_LENGTH or shape.rows > MAX_ROWS:
        raise BadArgument(
            f"attention supports lengths up to {MAX_LENGTH:,} and batch × heads × queries up to "
            f"{MAX_ROWS:,}, but q is {shape.q_shape} and k is {shape.kv_shape}; split the call"
        )


def _check_layout(name: str, view: View) -> None:
    *outer, inner = _strides_in_use(view)
    aligned = all(offset >= 0 and offset % ALIGNMENT == 0 for offset in (view.pointer, *outer))
    if math.prod(view.shape) and not (aligned and inner == view.dtype.size):
        raise BadArgument(
            f"{name} has byte strides {view.strides} and a misalignment of "
            f"{view.pointer % ALIGNMENT} bytes; attention "
            "supports head-major, token-major and any other layout with a contiguous head dim, "
            f"whose address and other strides are multiples of {ALIGNMENT} bytes and not negative"
        )


def _check_lse(lse: View, shape: tuple[int, ...]) -> None:
    if lse.dtype is not FP32:
        raise BadType(f"lse must be float32, not {lse.dtype.numpy}")
    contiguous = lse._replace(strides=row_major_strides(lse.shape, FP32.size))
    scattered = math.prod(shape) and _strides_in_use(lse) != _strides_in_use(contiguous)
    if lse.shape != shape or scattered:
        raise BadArgument(
            f"lse must be contiguous with shape (batch, heads, queries) = {shape}, "
            f"but has shape {lse.shape} and byte strides {lse.strides}"
        )


def _strides_in_use(view: View) -> list[int]:
    return [stride * (extent > 1) for stride, extent in zip(view.strides, view.shape, strict=True)]
