"""A call's arrays in one canonical form, whatever way the caller had them."""

from collections.abc import Sequence
from typing import NamedTuple

from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.dtypes import BF16, FP8, FP16, FP32, FP64, DType
from rankpin.kernels.runtime.errors import BadArgument, BadType
from rankpin.kernels.runtime.validate import OverlapCheck, check_arrays
from rankpin.kernels.runtime.views import View

BATCH, ROWS, COLUMNS = range(3)

# For each type of operand, the types of result; the first is the default.
RESULT_TYPES = {
    BF16: (BF16, FP32),
    FP16: (FP16, FP32),
    FP8: (BF16, FP16, FP32),
    FP32: (FP32,),
    FP64: (FP64,),
}


class Product(NamedTuple):
    """out = alpha * row_scales * column_scales * (a @ b.T) + beta * out, for each batch entry."""

    a: View  # batch × M × K
    b: View  # batch × N × K, so that the two operands are alike
    out: View  # batch × M × N
    alpha: float = 1.0
    beta: float = 0.0
    row_scales: View | None = None  # M
    column_scales: View | None = None  # N

    def transposed(self) -> "Product":
        out, scales = _transposed(self.out), (self.column_scales, self.row_scales)
        return Product(self.b, self.a, out, self.alpha, self.beta, *scales)

    def part(self, axis: int, start: int, stop: int) -> "Product":
        """The product that makes a slice of `out`."""

        def cut(view: View, along: int) -> View:
            shape = (*view.shape[:along], stop - start, *view.shape[along + 1 :])
            return view._replace(pointer=view.pointer + start * view.strides[along], shape=shape)

        if axis == COLUMNS:
            return self.transposed().part(ROWS, start, stop).transposed()
        part = self._replace(a=cut(self.a, axis), out=cut(self.out, axis))
        if axis == BATCH:
            return part._replace(b=cut(self.b, axis))
        return part._replace(row_scales=self.row_scales and cut(self.row_scales, 0))


class Arguments(NamedTuple):
    """As the caller gave them, with numeric scales already folded into alpha."""

    a: View
    b: View
    out: View
    alpha: float = 1.0
    beta: float = 0.0
    scale_a: View | None = None
    scale_b: View | None = None

    def check(self, device: Device) -> OverlapCheck:
        result_type(self.a.dtype, self.b.dtype)
        shape = result_shape(self.a.shape, self.b.shape)
        if self.out.shape != shape:
            raise BadArgument(f"out has shape {self.out.shape}, but the product's is {shape}")
        if self.out.dtype not in (allowed := RESULT_TYPES[self.a.dtype]):
            names = " or ".join(dtype.numpy for dtype in allowed)
            raise BadType(f"out is {self.out.dtype.numpy}; for {self.a.dtype.numpy} use {names}")
        named = {"a": self.a, "b": self.b, "scale_a": self.scale_a, "scale_b": self.scale_b}
        inputs = {name: view for name, view in named.items() if view}
        return check_arrays(device, inputs, {"out": self.out})

    def product(self) -> Product:
        """Of arguments that have passed `check`."""
        batch, m, n = (1, *self.out.shape)[-3:]
        product = Product(
            _stack(self.a, batch),
            _transposed(_stack(self.b, batch)),
            _stack(self.out, batch),
            self.alpha,
            self.beta,
            self.scale_a and _scales("scale_a", self.scale_a, self.a.dtype, [(m,), (m, 1)]),
            self.scale_b and _scales("scale_b", self.scale_b, self.b.dtype, [(n,), (1, n)]),
        )
        _, row_stride, column_stride = product.out.strides
        by_columns = m > 1 and n > 1 and abs(row_stride) < abs(column_stride)
        return product.transposed() if by_columns else product


def result_type(a: DType, b: DType) -> DType:
    """Unless `out` has another."""
    if a is not b:
        raise BadType(f"a is {a.numpy} but b is {b.numpy}; convert one of them")
    return RESULT_TYPES[a][0]


def result_shape(a: Sequence[int], b: Sequence[int]) -> tuple[int, ...]:
    """The sizes may be `torch.compile`'s symbols, which cannot be hashed."""
    if not (2 <= len(a) <= 3 and 2 <= len(b) <= 3):
        raise BadArgument(f"a and b need two axes, or three for a batch, not {(*a,)}, {(*b,)}")
    if a[-1] != b[-2]:
        raise BadArgument(f"cannot multiply {(*a,)} by {(*b,)}: the inner sizes differ")
    if len(a) == 2 or (len(b) == 3 and a[0] == 1):
        return (*b[:-2], a[-2], b[-1])
    if len(b) == 3 and b[0] != a[0] and b[0] != 1:
        raise BadArgument(f"cannot multiply {(*a,)} by {(*b,)}: the batch sizes differ")
    return a[0], a[1], b[-1]


def _stack(view: View, batch: int) -> View:
    """With a batch axis, along which a lone matrix repeats."""
    pointer, dtype, shape, strides, device = view
    stride = strides[0] if shape[:-2] > (1,) else 0
    return View(pointer, dtype, (batch, *shape[-2:]), (stride, *strides[-2:]), device)


def _transposed(view: View) -> View:
    pointer, dtype, (batch, rows, columns), (matrix, row, column), device = view
    return View(pointer, dtype, (batch, columns, rows), (matrix, column, row), device)


def _scales(name: str, view: View, operand: DType, vector_shapes: list[tuple[int, ...]]) -> View:
    if operand is not FP8:
        raise BadType(f"{name} can be an array only for {FP8.numpy} operands; pass a number")
    if view.dtype is not FP32:
        raise BadType(f"{name} is {view.dtype.numpy}; scales must be float32")
    if set(view.shape) - {1} and view.shape not in vector_shapes:
        shapes = " or ".join(map(str, vector_shapes))
        raise BadArgument(f"{name} has shape {view.shape}; give one value, or the shape {shapes}")
    strides = (
        stride for extent, stride in zip(view.shape, view.strides, strict=True) if extent > 1
    )
    return view._replace(shape=vector_shapes[0], strides=(next(strides, 0),))
