"""Attention in NumPy, a block of scores at a time, with every product on the threaded BLAS."""

from collections.abc import Iterator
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
    lse: Floats | None = None,
    block: int = BLOCK,
) -> Floats:
    """The GPU kernel's function, computed in the arrays' own type (fp32 or fp64)."""
    shape = Shape.of(q.shape, k.shape, v.shape, causal)
    out = np.empty_like(q) if out is None else out
    factor = q.dtype.type(shape.dim**-0.5 if scale is None else scale)
    for rows, kv_head, seen in _query_blocks(shape, block):
        # A finite start keeps fully masked rows clear of infinity minus infinity.
        row_max = np.full((len(q[rows]), 1), np.finfo(q.dtype).min, q.dtype)
        row_sum, acc = np.zeros_like(row_max), np.zeros_like(q[rows])
        for keys, scores in _score_blocks(q[rows] * factor, k[kv_head], seen, block):
            new_max = np.maximum(row_max, scores.max(axis=1, keepdims=True))
            scores -= new_max
            probs = np.exp(scores, out=scores)
            with np.errstate(over="ignore"):
                correction = np.exp(row_max - new_max)
            row_sum = row_sum * correction + probs.sum(axis=1, keepdims=True)
            acc = acc * correction + probs @ v[kv_head][keys]
            row_max = new_max
        out[rows] = np.divide(acc, row_sum, out=acc, where=row_sum > 0)
        if lse is not None:
            with np.errstate(divide="ignore"):
                lse[rows] = (row_max + np.log(row_sum))[:, 0]
    return out


def blocked_attention_backward(
    d_out: Floats,
    q: Floats,
    k: Floats,
    v: Floats,
    out: Floats,
    lse: Floats,
    causal: bool = False,
    *,
    scale: float | None = None,
    block: int = BLOCK,
) -> tuple[Floats, Floats, Floats]:
    """dQ, dK and dV, from the `out` and `lse` of `blocked_attention`."""
    shape = Shape.of(q.shape, k.shape, v.shape, causal)
    dq, dk, dv = np.zeros_like(q), np.zeros_like(k), np.zeros_like(v)
    factor = q.dtype.type(shape.dim**-0.5 if scale is None else scale)
    for rows, kv_head, seen in _query_blocks(shape, block):
        scaled, d_rows = q[rows] * factor, d_out[rows]
        delta = (d_rows * out[rows]).sum(axis=1, keepdims=True)
        offset = np.nan_to_num(lse[rows], neginf=0)[:, None]  # a fully masked row's is -inf
        for keys, scores in _score_blocks(scaled, k[kv_head], seen, block):
            scores -= offset
            probs = np.exp(scores, out=scores)
            ds = d_rows @ v[kv_head][keys].T
            ds -= delta
            ds *= probs
            dv[kv_head][keys] += probs.T @ d_rows
            dk[kv_head][keys] += ds.T @ scaled
            dq[rows] += ds @ k[kv_head][keys]
        dq[rows] *= factor
    return dq, dk, dv


def _query_blocks(
    shape: Shape, block: int
) -> Iterator[tuple[tuple[int, int, slice], tuple[int, int], NDArray[Any]]]:
    """Each one's index, the index of its KV head, and how many keys each of its rows sees."""
    for batch, head in np.ndindex(shape.batch, shape.heads):
        for first in range(0, shape.queries, block):
            diagonal = np.arange(first, min(first + block, shape.queries)) - shape.queries + 1
            seen = shape.keys + (diagonal if shape.causal else np.zeros_like(diagonal))
            yield (batch, head, slice(first, first + block)), (batch, head // shape.group), seen


def _score_blocks(
    q: Floats, k: Floats, seen: NDArray[Any], block: int
) -> Iterator[tuple[slice, Floats]]:
    """The masked scores of some scaled queries, with the keys that they belong to."""
    for first in range(0, seen[-1], block):
        last = min(first + block, seen[-1])
        scores = q @ k[first:last].T
        if last > seen[0]:
            scores[np.arange(first, last) >= seen[:, None]] = -np.inf
        yield slice(first, last), scores
