"""Attention as the textbook has it, in float64, for NumPy or CuPy arrays."""

import numpy as np


def textbook(q, k, v, causal=False, scale=None, xp=np):
    """The output and the log-sum-exp."""
    q, k, v = (array.astype(xp.float64) for array in (q, k, v))
    k, v = (xp.repeat(array, q.shape[1] // k.shape[1], axis=1) for array in (k, v))
    queries, keys = q.shape[2], k.shape[2]
    scores = q @ k.swapaxes(2, 3) * (q.shape[3] ** -0.5 if scale is None else scale)
    if causal:
        hidden = xp.arange(keys) > xp.arange(queries)[:, None] + keys - queries
        scores = xp.where(hidden, -xp.inf, scores)
    peak = xp.maximum(scores.max(axis=3, keepdims=True), -1e300)
    weights = xp.exp(scores - peak)
    total = weights.sum(axis=3, keepdims=True)
    seen = total > 0
    total = xp.where(seen, total, 1)
    return weights @ v / total, xp.where(seen, peak + xp.log(total), -xp.inf)[..., 0]
