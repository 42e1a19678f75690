"""Seeded inputs, and checks of a result that cost far less than computing it."""

import math
from typing import Any

import numpy as np

from rankpin.kernels.runtime.errors import WrongResult

# Relative to a typical element of the result: several times what rounding gives.
_TOLERANCES = {"fp64": 1e-11, "fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2, "bf16": 3e-2}
_BLOCK_ELEMENTS = 1 << 20
_ATTENTION_ROWS = 32


def fill(array: Any, seed: int) -> Any:
    """Fill with values uniform in [-1, 1). Zeros would draw less power and flatter the rate."""
    generator = np.random.default_rng(seed)
    flat = array.reshape(-1)
    for start in range(0, flat.size, _BLOCK_ELEMENTS):
        block = flat[start : start + _BLOCK_ELEMENTS]
        block[:] = generator.uniform(-1, 1, block.size)
    return array


def check_product(a: Any, b: Any, c: Any, dtype: str) -> None:
    """Freivalds' test in fp64, for operands from `fill`: C x = A (B x), for random signs x."""
    depth, columns = b.shape
    signs = np.random.default_rng(0).choice([-1.0, 1.0], columns)
    difference = _apply(c, signs) - _apply(a, _apply(b, signs))
    typical = math.sqrt(depth * columns) / 3
    _require_small(np.abs(difference).max() / typical, dtype, "GEMM")


def check_attention(q: Any, k: Any, v: Any, out: Any, causal: bool, dtype: str) -> None:
    """Every element is finite, and rows drawn at random match a plain softmax in fp64."""
    generator = np.random.default_rng(0)
    errors = [0.0 if np.isfinite(out).all() else math.inf]
    for batch, head, row in generator.integers(q.shape[:3], size=(_ATTENTION_ROWS, 3)):
        seen = (batch, head * k.shape[1] // q.shape[1], slice(row + 1 if causal else None))
        scores = k[seen].astype(np.float64) @ q[batch, head, row] / math.sqrt(q.shape[3])
        weights = np.exp(scores - scores.max())
        expected = weights @ v[seen] / weights.sum()
        errors.append(np.abs(out[batch, head, row] - expected).max() * math.sqrt(len(weights)))
    _require_small(np.max(errors), dtype, "attention")


def require(correct: object, what: str) -> None:
    if not correct:
        raise WrongResult(f"{what} gave a wrong result, so it was not timed")


def _apply(matrix: Any, vector: Any) -> Any:
    rows = max(1, _BLOCK_ELEMENTS // len(vector))
    blocks = (matrix[start : start + rows] for start in range(0, len(matrix), rows))
    return np.concatenate([block.astype(np.float64) @ vector for block in blocks])


def _require_small(error: float, dtype: str, what: str) -> None:
    require(error <= _TOLERANCES[dtype], f"{what} in {dtype} (relative error {error:.1e})")
