"""All that one attention is given, and the checks that it must pass."""

import math
import numbers
from typing import Any, NamedTuple

from rankpin.kernels.fused_attention.shape import MAX_LENGTH, Problem, Shape, Window
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.dtypes import BF16, FP16, FP32
from rankpin.kernels.runtime.errors import BadArgument, BadType
from rankpin.kernels.runtime.tensor_map import ALIGNMENT
from rankpin.kernels.runtime.validate import OverlapCheck, check_arrays
from rankpin.kernels.runtime.views import View, row_major_strides

TYPES = (BF16, FP16)
DIMS = range(8, 257, 8)
MAX_ROWS = 2**30  # batch × heads × queries
_MAX_SCALE = 1e30


class Arguments(NamedTuple):
    """Of the forward pass. Packed arrays come as `as_batch` makes them."""

    q: View
    k: View
    v: View
    out: View
    lse: View | None
    causal: bool
    scale: float
    window: Window | None = None
    cu_seqlens: tuple[View, View] | None = None  # of the queries, and of the keys

    @property
    def shape(self) -> Shape:
        sequences = self.cu_seqlens[0].shape[0] - 1 if self.cu_seqlens else None
        return Shape.of(
            self.q.shape, self.k.shape, self.v.shape, self.causal, self.window, sequences
        )

    @property
    def problem(self) -> Problem:
        return Problem(self.shape, self.q.dtype, negative_scale=self.scale < 0)

    def check(self, device: Device) -> OverlapCheck:
        self.check_all_but_memory()
        return check_arrays(device, self.inputs, self.outputs)

    @property
    def outputs(self) -> dict[str, View]:
        return {"out": self.out, "lse": self.lse} if self.lse else {"out": self.out}

    @property
    def inputs(self) -> dict[str, View]:
        offsets = zip(("cu_seqlens_q", "cu_seqlens_k"), self.cu_seqlens or (), strict=False)
        return {"q": self.q, "k": self.k, "v": self.v, **dict(offsets)}

    def check_all_but_memory(self) -> None:
        if self.cu_seqlens:
            _check_offsets(*self.cu_seqlens)
        check_shape(self.shape)
        arrays = {"q": self.q, "k": self.k, "v": self.v, "out": self.out}
        if self.q.dtype not in TYPES or len({view.dtype for view in arrays.values()}) > 1:
            given = ", ".join(view.dtype.numpy for view in arrays.values())
            raise BadType(f"q, k, v and out must all be bfloat16 or all float16, not {given}")
        _check_like("out", self.out, "q", self.q)
        if not abs(self.scale) <= _MAX_SCALE:
            raise BadArgument(f"scale must lie between ±{_MAX_SCALE:g}, not {self.scale}")
        for name, view in arrays.items():
            check_layout(name, view)
        if self.lse:
            _check_lse(self.lse, self.q.shape[:3])


class BackwardArguments(NamedTuple):
    """`forward` has an `lse`."""

    forward: Arguments
    d_out: View
    dq: View
    dk: View
    dv: View
    deterministic: bool = False

    @property
    def problem(self) -> Problem:
        shape, dtype = self.forward.shape, self.d_out.dtype
        return Problem(shape, dtype, backward=True, deterministic=self.deterministic)

    def check(self, device: Device) -> OverlapCheck:
        forward = self.forward
        forward.check_all_but_memory()
        inputs = forward.inputs | forward.outputs | {"d_out": self.d_out}
        gradients = {"dq": self.dq, "dk": self.dk, "dv": self.dv}
        for name, view in {"d_out": self.d_out, **gradients}.items():
            of = name.removeprefix("d").removeprefix("_")
            _check_like(name, view, of, inputs[of])
            check_layout(name, view)
        return check_arrays(device, inputs, gradients)


def as_batch(view: View, name: str) -> View:
    """A packed (tokens, heads, dim) array as a batch of 1, whose batch stride is one token."""
    if len(view.shape) != 3:
        raise BadArgument(
            f"with cu_seqlens, attention takes (tokens, heads, dim) arrays, but {name} is "
            f"{view.shape}"
        )
    (tokens, heads, dim), (token_stride, head_stride, dim_stride) = view.shape, view.strides
    strides = token_stride, head_stride, token_stride, dim_stride
    return view._replace(shape=(1, heads, tokens, dim), strides=strides)


def lse_as_batch(lse: View) -> View:
    return lse._replace(shape=(1, *lse.shape), strides=(lse.dtype.size, *lse.strides))


def window_of(window: Any) -> Window | None:
    """A user's `window`, checked. One that hides nothing is None."""
    if window is None:
        return None
    sides = window if isinstance(window, tuple | list) else ()
    if len(sides) != 2 or not all(isinstance(side, numbers.Integral) for side in sides):
        raise BadType(f"window must be a pair of integers, (left, right), not {window!r}")
    left, right = map(int, sides)
    if min(left, right) < -1:
        raise BadArgument(f"a window's sides are 0 or more, or -1 for no limit, not {window!r}")
    return None if left == right == -1 else (left, right)


def check_shape(shape: Shape) -> None:
    if shape.dim not in DIMS:
        raise BadArgument(
            f"attention supports head dims that are multiples of 8 up to 256, not {shape.dim}"
        )
    rows = max(shape.rows, (shape.sequences or 0) * shape.heads)
    if max(shape.queries, shape.keys) > MAX_LENGTH or rows > MAX_ROWS:
        raise BadArgument(
            f"attention supports lengths up to {MAX_LENGTH:,} and batch × heads × queries up to "
            f"{MAX_ROWS:,}, but q is {shape.q_shape} and k is {shape.kv_shape}; split the call"
        )


def check_layout(name: str, view: View) -> None:
    *outer, inner = _strides_in_use(view)
    aligned = min(outer) >= 0 and math.gcd(view.pointer, *outer) % ALIGNMENT == 0
    if 0 not in view.shape and not (aligned and inner == view.dtype.size):
        raise BadArgument(
            f"{name} has byte strides {view.strides}, from an address that is "
            f"{view.pointer % ALIGNMENT} modulo {ALIGNMENT}; attention "
            "supports head-major, token-major and any other layout with a contiguous head dim, "
            f"whose address and other strides are multiples of {ALIGNMENT} bytes and not negative"
        )


def _check_like(name: str, view: View, other_name: str, other: View) -> None:
    if view.dtype is not other.dtype:
        raise BadType(
            f"{name} must be {other.dtype.numpy} like {other_name}, not {view.dtype.numpy}"
        )
    if view.shape != other.shape:
        raise BadArgument(
            f"{name} must have the shape of {other_name}, {other.shape}, not {view.shape}"
        )


def _check_lse(lse: View, shape: tuple[int, ...]) -> None:
    if lse.dtype is not FP32:
        raise BadType(f"lse must be float32, not {lse.dtype.numpy}")
    if lse.shape != shape or not _is_contiguous(lse):
        raise BadArgument(
            f"lse must be contiguous with shape (batch, heads, queries) = {shape}, without the "
            f"batch if sequences are packed, but has shape {lse.shape} and strides {lse.strides}"
        )


def _check_offsets(queries: View, keys: View) -> None:
    vectors = all(len(view.shape) == 1 and _is_contiguous(view) for view in (queries, keys))
    if not vectors or queries.shape != keys.shape or not queries.shape[0]:
        raise BadArgument(
            "cu_seqlens_q and cu_seqlens_k must be contiguous vectors, each with one more element "
            f"than there are sequences, but their shapes are {queries.shape} and {keys.shape}"
        )


def _is_contiguous(view: View) -> bool:
    contiguous = view._replace(strides=row_major_strides(view.shape, view.dtype.size))
    return 0 in view.shape or _strides_in_use(view) == _strides_in_use(contiguous)


def _strides_in_use(view: View) -> list[int]:
    pairs = zip(view.strides, view.shape, strict=True)
    return [stride if extent > 1 else 0 for stride, extent in pairs]
