"""Products that have no rounding error, so that every sound processor gives the same bits.

The operands are integers that bf16 holds exactly, and every partial sum stays below 2^24. The
result is then exact in fp32 whatever the tiling, the order of the sum or the model of processor.
"""

from typing import Any

import numpy as np

from rankpin.common.formatting import counted
from rankpin.kernels.runtime.errors import WrongResult


def operands(side: int) -> tuple[Any, Any]:
    """A, and B as a transposed view. With a side of 4096, 2^24 is 24 standard deviations away."""
    generator = np.random.default_rng(0)
    a, b = (generator.integers(-most, most + 1, (side, side), np.int16) for most in (255, 127))
    return a.astype(np.float32), b.astype(np.float32).T


def check_product(a: Any, b: Any, c: Any) -> None:
    """Freivalds' test, which is exact here. It finds a fault that every repeat would share."""
    weights = np.random.default_rng(0).integers(1, 1024, len(c)).astype(np.float64)
    if wrong := int(np.sum(_times(c, weights) != _times(a, _times(b, weights)))):
        raise WrongResult(f"the product differs from the exact one in {counted(wrong, 'row')}")


def describe_mismatch(words: int, bits: int) -> str:
    return f"{counted(words, 'word')} wrong, in bits {bits:#010x}"


def _times(matrix: Any, vector: Any) -> Any:
    return np.einsum("ij,j->i", matrix, vector)  # in fp64, without a copy of the matrix
