"""Attention in NumPy, a block of scores at a time, with both products on the threaded BLAS."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankpin.kernels.fused_attention.shape import Shape

Floats = NDArray[np.floating[Any]]

# A block of scores takes 1 MiB in fp32: large enough for BLAS, small enough for one core's L2.
BLOCK = 512


def blocked_attention(
    q: Floats,
    k: Floats,
    v: Floats,
    causal: bool = False,
    out: Floats | None = None,
    *,
    scale: float | None = None,
    block: int = BLOCK,
) -> Floats:
    """The GPU kernel's function, computed in the arrays' own type (fp32 or fp64)."""
    shape = Shape.of(q.shape, k.shape, v.shape, causal)
    out = np.empty_like(q) if out is None else out
    scale = shape.dim**-0.5 if scale is None else scale
    for batch, head in np.ndindex(shape.batch, shape.heads):
        keys, values = k[batch, head // shape.group], v[batch, head // shape.group]
        for first in range(0, shape.queries, block):
            rows = np.arange(first, min(first + block, shape.queries))
            seen = rows + (1 + shape.keys - shape.queries) if causal else np.array([shape.keys])
            queries = q[batch, head, rows] * q.dtype.type(scale)
            out[batch, head, rows] = _attend(queries, keys, values, seen, block)
    return out


def _attend(q: Floats, k: Floats, v: Floats, seen: NDArray[Any], block: int) -> Floats:
    """Online softmax for a block of scaled queries, of which row i sees `seen[i]` keys."""
    # A finite start keeps fully masked rows clear of infinity minus infinity.
    row_max = np.full((len(q), 1), np.finfo(q.dtype).min, q.dtype)
    row_sum = np.zeros_like(row_max)
    out = np.zeros_like(q)
    for first in range(0, seen[-1], block):
        last = min(first + block, seen[-1])
        scores = q @ k[first:last].T
        if last > seen[0]:
            scores[np.arange(first, last) >= seen[:, None]] = -np.inf
        new_max = np.maximum(row_max, scores.max(axis=1, keepdims=True))
        scores -= new_max
        probs = np.exp(scores, out=scores)
        with np.errstate(over="ignore"):
            correction = np.exp(row_max - new_max)
        row_sum = row_sum * correction + probs.sum(axis=1, keepdims=True)
        out = out * correction + probs @ v[first:last]
        row_max = new_max
    np.divide(out, row_sum, out=out, where=row_sum > 0)
    return out
