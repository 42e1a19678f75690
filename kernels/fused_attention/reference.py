"""Attention and its gradients in float64, by their definitions, to hold a result against."""

from typing import Any

import numpy as np

from rankpin.kernels.fused_attention.shape import Shape, Window
from rankpin.kernels.runtime.dtypes import BF16, FP16
from rankpin.kernels.runtime.packages import cupy

# The most that ‖result − reference‖ / ‖reference‖ may be: twice what rounding P and the result
# gives, and for a gradient also the output and dS.
TOLERANCES = {BF16: 5e-3, FP16: 6e-4}
GRADIENT_TOLERANCES = {BF16: 8e-3, FP16: 1e-3}

_SCORES_AT_ONCE = 1 << 24


def exact_attention(
    q: Any,
    k: Any,
    v: Any,
    causal: bool = False,
    scale: float | None = None,
    step: int = 1,
    window: Window | None = None,
) -> tuple[Any, Any]:
    """The output and log-sum-exp of every `step`-th query, for NumPy or CuPy arrays."""
    shape = Shape.of(q.shape, k.shape, v.shape, causal, window)
    queries = slice(None, None, step)
    probs, lse = _softmax(shape, q, k, scale, queries)
    out, rows = probs @ v.astype("float64"), q[:, :, queries].shape
    return out.reshape(rows), lse.reshape(rows[:3])


def exact_gradients(
    d_out: Any,
    q: Any,
    k: Any,
    v: Any,
    causal: bool = False,
    scale: float | None = None,
    window: Window | None = None,
) -> tuple[Any, Any, Any]:
    """dQ, dK and dV, for NumPy or CuPy arrays."""
    shape = Shape.of(q.shape, k.shape, v.shape, causal, window)
    scale = shape.dim**-0.5 if scale is None else scale
    k, v = k.astype("float64"), v.astype("float64")
    dq, dk, dv = (_module_of(q).zeros(array.shape) for array in (q, k, v))
    count = max(1, _SCORES_AT_ONCE // max(1, shape.batch * shape.heads * shape.keys))
    for first in range(0, shape.queries, count):
        queries = slice(first, first + count)
        probs, _ = _softmax(shape, q, k, scale, queries)
        d_rows = _grouped(shape, d_out, queries)
        dp = d_rows @ v.swapaxes(2, 3)
        ds = scale * probs * (dp - (probs * dp).sum(axis=3, keepdims=True))
        dq[:, :, queries] = (ds @ k).reshape(dq[:, :, queries].shape)
        dk += ds.swapaxes(2, 3) @ _grouped(shape, q, queries)
        dv += probs.swapaxes(2, 3) @ d_rows
    return dq, dk, dv


def _module_of(array: Any) -> Any:
    return np if isinstance(array, np.ndarray) else cupy


def _grouped(shape: Shape, array: Any, queries: slice) -> Any:
    """Some queries, with those of a GQA group's heads as rows of one matrix."""
    return (
        array[:, :, queries].astype("float64").reshape(shape.batch, shape.kv_heads, -1, shape.dim)
    )


def _softmax(shape: Shape, q: Any, k: Any, scale: float | None, queries: slice) -> tuple[Any, Any]:
    xp = _module_of(q)
    scores = _grouped(shape, q, queries) @ k.astype("float64").swapaxes(2, 3)
    scores *= shape.dim**-0.5 if scale is None else scale
    diagonal = xp.arange(shape.queries)[queries] + shape.keys - shape.queries
    distance = xp.arange(shape.keys) - xp.tile(diagonal, shape.group)[:, None]
    left, right = shape.band
    scores = xp.where((distance < -left) | (distance > right), -np.inf, scores)
    row_max = xp.maximum(scores.max(axis=3, keepdims=True), np.finfo("float64").min)
    probs = xp.exp(scores - row_max)
    row_sum = probs.sum(axis=3, keepdims=True)
    with np.errstate(divide="ignore"):
        lse = row_max + xp.log(row_sum)
    return probs / xp.maximum(row_sum, 1), lse  # a sum is 0, or at least 1
