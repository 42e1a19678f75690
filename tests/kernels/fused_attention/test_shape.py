import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankpin.common.errors import RankpinError
from rankpin.kernels.fused_attention.shape import Shape


@given(
    st.integers(0, 30), st.integers(0, 30), st.booleans(), st.integers(-1, 40), st.integers(-1, 40)
)
def test_work_counts_unmasked_pairs(queries, keys, causal, left, right):
    distance = np.arange(keys) - np.arange(queries)[:, None] - (keys - queries)
    seen = ((distance >= -left) | (left < 0)) & ((distance <= right) | (right < 0))
    pairs = (seen & (distance <= 0) if causal else seen).sum()
    assert Shape(2, 6, 3, queries, keys, 64, causal, (left, right)).flops == 4 * 2 * 6 * 64 * pairs


@pytest.mark.parametrize(
    ("q", "k", "v", "message"),
    [
        ((4, 9, 64), (4, 9, 64), (4, 9, 64), r"takes \(batch, heads, length, dim\)"),
        ((1, 4, 9, 64), (1, 4, 9, 64), (1, 4, 8, 64), "k and v must have one shape"),
        ((1, 4, 9, 64), (2, 4, 9, 64), (2, 4, 9, 64), "the batch and head dim of q"),
        ((1, 4, 9, 64), (1, 4, 9, 128), (1, 4, 9, 128), "the batch and head dim of q"),
        ((1, 4, 9, 64), (1, 3, 9, 64), (1, 3, 9, 64), "4 query heads cannot share 3 key heads"),
        ((1, 4, 9, 64), (1, 0, 9, 64), (1, 0, 9, 64), "4 query heads cannot share 0 key heads"),
    ],
)
def test_mismatched_arrays_are_refused(q, k, v, message):
    with pytest.raises(RankpinError, match=message):
        Shape.of(q, k, v, causal=False)
