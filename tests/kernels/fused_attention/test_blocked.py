import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankpin.kernels.fused_attention.blocked import blocked_attention, blocked_attention_backward
from rankpin.kernels.fused_attention.reference import exact_attention, exact_gradients

lengths = st.integers(1, 40)


def normal(*shapes, dtype=np.float64):
    generator = np.random.default_rng(0)
    return [generator.standard_normal(shape, dtype) for shape in shapes]


@pytest.mark.filterwarnings("error")
@given(
    queries=lengths,
    keys=lengths,
    group=st.integers(1, 3),
    causal=st.booleans(),
    scale=st.sampled_from([None, 0.0, -0.7, 1e4]),
    block=st.sampled_from([3, 16, 512]),
)
def test_agrees_with_the_exact_attention(queries, keys, group, causal, scale, block):
    q, k, v = normal((2, 2 * group, queries, 8), (2, 2, keys, 8), (2, 2, keys, 8))
    out = np.full_like(q, np.nan)
    assert blocked_attention(q, k, v, causal, out, scale=scale, block=block) is out
    np.testing.assert_allclose(out, exact_attention(q, k, v, causal, scale)[0], atol=1e-9)


@pytest.mark.filterwarnings("error")
@given(lengths, lengths, st.integers(1, 3), st.booleans(), st.sampled_from([None, 0.0, -0.7, 9]))
def test_gradients_agree_with_the_exact_ones(queries, keys, group, causal, scale):
    d_out, q, k, v = normal(*[(2, 2 * group, queries, 8)] * 2, *[(2, 2, keys, 8)] * 2)
    lse, options = np.empty(q.shape[:3]), {"scale": scale, "block": 16}
    out = blocked_attention(q, k, v, causal, lse=lse, **options)
    gradients = blocked_attention_backward(d_out, q, k, v, out, lse, causal, **options)
    for ours, exact in zip(gradients, exact_gradients(d_out, q, k, v, causal, scale), strict=True):
        np.testing.assert_allclose(ours, exact, atol=1e-9)


@pytest.mark.parametrize("mask", [{}, {"causal": True}, {"window": (2, 1)}])
@pytest.mark.parametrize("varied", range(3))
def test_the_exact_gradients_are_the_slopes_of_the_exact_attention(varied, mask):
    shapes = (1, 4, 9, 8), (1, 2, 7, 8), (1, 2, 7, 8)
    d_out, direction, *inputs = normal(shapes[0], shapes[varied], *shapes)

    def loss(step):
        moved = [*inputs]
        moved[varied] = inputs[varied] + step * direction
        return (exact_attention(*moved, **mask)[0] * d_out).sum()

    slope = (exact_gradients(d_out, *inputs, **mask)[varied] * direction).sum()
    assert slope == pytest.approx((loss(1e-5) - loss(-1e-5)) / 2e-5, rel=1e-6)


def test_the_mask_ends_at_the_last_key():
    q, k = np.zeros((1, 1, 4, 1)), np.zeros((1, 1, 2, 1))
    v = np.array([2.0, 4.0]).reshape(k.shape)
    assert blocked_attention(q, k, v, causal=True).ravel().tolist() == [0, 0, 2, 3]


def test_no_keys_give_zeros():
    q, k = normal((1, 1, 3, 4), (1, 1, 0, 4))
    assert not blocked_attention(q, k, k).any()


def test_never_holds_the_score_matrix():
    (q,) = normal((1, 1, 4096, 16), dtype=np.float32)
    tracemalloc.start()
    out = blocked_attention(q, q, q)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert out.dtype == np.float32
    assert peak < 4096 * 4096 * 4 / 16
