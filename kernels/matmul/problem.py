"""What the choice of a kernel depends on: sizes, types and layouts, but not addresses."""

import math
from enum import Enum
from typing import NamedTuple

from rankpin.kernels.matmul.product import COLUMNS, ROWS, Product
from rankpin.kernels.runtime.dtypes import FP32, FP64, TF32, DType
from rankpin.kernels.runtime.rounding import ceil_div, round_up
from rankpin.kernels.runtime.tensor_map import ALIGNMENT
from rankpin.kernels.runtime.views import View

ROW_BYTES = 128  # of K in a k-tile; also a cache line


class Major(Enum):
    """An operand's contiguous index, as the CUDA sources spell it."""

    K = "Major::kK"
    MN = "Major::kMN"

    def __str__(self) -> str:
        return self.value


class OperandLayout(NamedTuple):
    major: Major
    alignment: int  # bytes, up to a cache line, on which every contiguous line starts


class Problem(NamedTuple):
    batch: int
    m: int
    n: int
    k: int
    dtype: DType
    result: DType
    a: OperandLayout
    b: OperandLayout
    aligned_result: bool = True  # rows start and end on 16 bytes, as TMA's stores need
    has_beta: bool = False  # beta is not zero

    @classmethod
    def of(cls, product: Product) -> "Problem | None":
        """None if an operand cannot be loaded as it lies."""
        a, b = layout_of(product.a), layout_of(product.b)
        if a is None or b is None:
            return None
        dtype = TF32 if product.a.dtype is FP32 else product.a.dtype
        batch, m, n = product.out.shape
        row_bytes = n * product.out.dtype.size
        aligned = math.gcd(_alignment(product.out, COLUMNS) or 1, row_bytes) >= ALIGNMENT
        k = product.a.shape[COLUMNS]
        return cls(batch, m, n, k, dtype, product.out.dtype, a, b, aligned, product.beta != 0)

    def __str__(self) -> str:
        """Names the problem in the tuning cache."""
        layouts = " ".join(f"{each.major.name}/{each.alignment}" for each in (self.a, self.b))
        flags = ("" if self.aligned_result else " unaligned") + (" beta" if self.has_beta else "")
        sizes = f"{self.batch}x{self.m}x{self.n}x{self.k}"
        return f"gemm {sizes} {self.dtype.name} to {self.result.name} {layouts}{flags}"

    @property
    def kind(self) -> "Problem":
        """Without its sizes, which no kernel's source depends on."""
        return Problem(1, 1, 1, 1, *self[4:])

    @property
    def transposed(self) -> "Problem":
        """With the operands swapped, so that the result is column-major."""
        return self._replace(m=self.n, n=self.m, a=self.b, b=self.a)

    @property
    def k_tiles(self) -> int:
        return ceil_div(self.k * self.dtype.size, ROW_BYTES)

    @property
    def operand_bytes(self) -> int:
        return self.batch * (self.m + self.n) * self.k * self.dtype.size

    @property
    def accumulator(self) -> DType:
        return FP64 if self.dtype is FP64 else FP32


def layout_of(operand: View) -> OperandLayout | None:
    """None if the kernels cannot load it as it lies."""
    choices = [(Major.K, COLUMNS, ROWS)]
    if operand.dtype.size in (2, 8):  # wgmma takes fp8 and tf32 only K-major
        choices.append((Major.MN, ROWS, COLUMNS))
    for major, along, across in choices:
        # Lines are read in whole 16-byte pieces, so what follows a partial one must be padding.
        line_bytes = operand.shape[along] * operand.dtype.size
        padded = operand.strides[across] >= round_up(line_bytes, ALIGNMENT)
        alignment = _alignment(operand, along)
        if alignment >= ALIGNMENT and (padded or line_bytes % ALIGNMENT == 0):
            return OperandLayout(major, alignment)
    return None


def _alignment(view: View, axis: int) -> int:
    """Of the lines along `axis`; 0 if they are not contiguous, or lie in reverse order."""
    alignment = math.gcd(ROW_BYTES, view.pointer)
    for at, stride in enumerate(view.strides):
        if view.shape[at] <= 1:
            continue
        if stride < 0 or (at == axis and stride != view.dtype.size):
            return 0
        if at != axis:
            alignment = math.gcd(alignment, stride)
    return alignment
