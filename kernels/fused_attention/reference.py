"""Attention in float64, by its definition, to hold a result against."""

from typing import Any

import numpy as np

from rankpin.kernels.fused_attention.shape import Shape
from rankpin.kernels.runtime.dtypes import BF16, FP16
from rankpin.kernels.runtime.packages import cupy

# The most that ‖result − reference‖ / ‖reference‖ may be: twice what rounding P and
# the result gives.
TOLERANCES = {BF16: 5e-3, FP16: 6e-4}


def exact_attention(
    q: Any, k: Any, v: Any, causal: bool = False, scale: float | None = None, step: int = 1
) -> tuple[Any, Any]:
    """The output and log-sum-exp of every `step`-th query, for NumPy or CuPy arrays."""
    xp = np if isinstance(q, np.ndarray) else cupy
    shape = Shape.of(q.shape, k.shape, v.shape, causal)
    rows = q[:, :, ::step].astype("float64")
    grouped = rows.reshape(shape.batch, shape.kv_heads, -1, shape.dim)
    scores = grouped @ k.astype("float64").swapaxes(2, 3)
    scores *= shape.dim**-0.5 if scale is None else scale
    if causal:
        last_seen = xp.arange(0, shape.queries, step) + shape.keys - shape.queries
        hidden = xp.arange(shape.keys) > xp.tile(last_seen, shape.group)[:, None]
        scores = xp.where(hidden, -np.inf, scores)
    row_max = xp.maximum(scores.max(axis=3, keepdims=True), np.finfo("float64").min)
    probs = xp.exp(scores - row_max)
    row_sum = probs.sum(axis=3, keepdims=True)
    out = probs @ v.astype("float64") / xp.maximum(row_sum, 1)  # a row_sum is 0, or at least 1
    with np.errstate(divide="ignore"):
        return out.reshape(rows.shape), (row_max + xp.log(row_sum)).reshape(rows.shape[:3])
