"""Packed sequences, forward and backward."""

import itertools
import random

import numpy as np
import pytest

from rankpin.kernels import attention, attention_backward
from rankpin.kernels.bench.reference import normal, relative_error
from rankpin.kernels.fused_attention.reference import TOLERANCES, exact_attention, exact_gradients
from rankpin.kernels.runtime.dtypes import BF16
from rankpin.kernels.runtime.packages import cupy
from tests.kernels.fused_attention.arrays import assert_gradients_close, both_paths

pytestmark = pytest.mark.needs("gpu")


def packed_inputs(queries, keys, heads=4, kv_heads=2, dim=128):
    """d_out, q, k and v."""
    generator = cupy.random.default_rng(queries)
    shapes = [(queries, heads, dim)] * 2 + [(keys, kv_heads, dim)] * 2
    return [normal(generator, shape, BF16) for shape in shapes]


def both_passes(d_out, q, k, v, q_offsets, k_offsets, **options):
    """The output and the three gradients, written over NaN."""
    out, dq, dk, dv = (cupy.full_like(each, np.nan) for each in (q, q, k, v))
    lse = cupy.empty(q.shape[1::-1], "float32")
    options["cu_seqlens_q"] = cupy.asarray(q_offsets, "int32")
    options["cu_seqlens_k"] = cupy.asarray(k_offsets, "int32")
    attention(q, k, v, out=out, lse=lse, **options)
    return out, *attention_backward(d_out, q, k, v, out, lse, dq=dq, dk=dk, dv=dv, **options)


def check_sequences(arrays, results, q_offsets, k_offsets, **options):
    for rows, columns in zip(*map(itertools.pairwise, (q_offsets, k_offsets)), strict=True):
        spans = [slice(*span) for span in (rows, rows, columns, columns)]
        (d_out, *qkv), (out, *gradients) = (
            [each[span].swapaxes(0, 1)[None] for each, span in zip(four, spans, strict=True)]
            for four in (arrays, results)
        )
        if out.size and qkv[1].size:
            assert relative_error(out, exact_attention(*qkv, **options)[0]) <= TOLERANCES[BF16]
            assert_gradients_close(gradients, exact_gradients(d_out, *qkv, **options), BF16)
        else:
            assert not any(each.astype("float32").any() for each in (out, *gradients))


@both_paths
@pytest.mark.parametrize("seed", range(8))
def test_random_lengths(seed, portable):
    draw = random.Random(seed)
    count = draw.choice([1, 5, 20])

    def offsets():
        lengths = (draw.randint(0, draw.choice([1, 70, 900, 900])) for _ in range(count))
        return [*itertools.accumulate(lengths, initial=0)]

    q_offsets = offsets()
    k_offsets = offsets() if seed % 2 else q_offsets
    sizes = [(4, 2, 128), (16, 16, 64), (8, 1, 256), (24, 8, 128)][seed // 2]
    arrays = packed_inputs(q_offsets[-1], k_offsets[-1], *sizes)
    for mask in {}, {"causal": True}, {"window": (100, 20)}:
        results = both_passes(*arrays, q_offsets, k_offsets, portable=portable, **mask)
        check_sequences(arrays, results, q_offsets, k_offsets, **mask)


@both_paths
def test_nan_stays_in_its_sequence_and_padding_gets_zeros(portable):
    offsets = [7, 40, 50, 400]
    arrays = packed_inputs(500, 500)
    for array in arrays:
        array[:7] = array[40:50] = array[400:] = np.nan
    results = both_passes(*arrays, offsets, offsets, causal=True, portable=portable)
    for pair in offsets[:2], offsets[2:]:
        check_sequences(arrays, results, pair, pair, causal=True)
    for result in results:
        assert not result[:7].astype("float32").any()
        assert not result[400:].astype("float32").any()


@both_paths
def test_more_sequences_than_threads_repeat_bit_for_bit(portable):
    offsets = [0, *np.random.default_rng(0).integers(1, 40, 3000).cumsum().tolist()]
    arrays = packed_inputs(offsets[-1], offsets[-1])
    first, second = (both_passes(*arrays, offsets, offsets, portable=portable) for _ in range(2))
    for one, other in zip(first, second, strict=True):
        assert (one.view("uint16") == other.view("uint16")).all()
        assert cupy.isfinite(one.astype("float32")).all()
    check_sequences(arrays, first, offsets[-5:], offsets[-5:])
