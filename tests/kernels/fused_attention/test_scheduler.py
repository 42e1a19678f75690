"""The host's side of the tile scheduler."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankpin.kernels.fused_attention.configuration import BackwardKernel, Configuration
from rankpin.kernels.fused_attention.params import FastDivisor
from rankpin.kernels.fused_attention.replay import replay
from rankpin.kernels.fused_attention.shape import Shape

sides = st.integers(-1, 600)
shapes = st.builds(
    lambda batch, kv_heads, group, *rest: Shape(batch, kv_heads * group, kv_heads, *rest),
    *(st.integers(1, 5), st.integers(1, 5), st.sampled_from([1, 3])),
    *(st.integers(1, 1500), st.integers(1, 1500), st.just(64), st.booleans()),
    st.none() | st.tuples(sides, sides),
)


@given(st.integers(0, 2**31 - 1), st.integers(1, 300) | st.integers(1, 2**31 - 1))
def test_a_fast_divisor_divides_exactly(dividend, divisor):
    fast = FastDivisor.of(divisor)
    assert ((dividend * fast.multiplier >> 32) + dividend) >> fast.shift == dividend // divisor


@settings(max_examples=60, deadline=None)
@given(shapes, st.integers(1, 4), st.sampled_from([1, 7, 132]))
def test_every_block_of_scores_is_computed_once(shape, splits, workers):
    kernels = [
        Configuration(192, 64, 8, pack=4, splits=splits),
        BackwardKernel(False, 128, 64, splits),
        BackwardKernel(True, 64, 48, splits),
    ]
    assert not replay("", [kernel.grid(shape) for kernel in kernels], workers).faults()


def steps_by_block(shape, transposed):
    steps = [0] * 132
    for piece in replay("", [BackwardKernel(transposed, 128, 64).grid(shape)], len(steps)).pieces:
        steps[piece.block] += piece.steps
    return steps


@pytest.mark.parametrize("transposed", [False, True])
def test_causal_tiles_are_shared_out_evenly(transposed):
    steps = steps_by_block(Shape(4, 16, 16, 4096, 4096, 128, causal=True), transposed)
    assert max(steps) < 1.03 * sum(steps) / len(steps)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_window_skips_the_blocks_outside_it(transposed):
    shape = Shape(1, 1, 1, 16384, 16384, 128, causal=True, window=(1023, 0))
    assert sum(steps_by_block(shape, transposed)) * 128 * 64 < 1.15 * shape.scores
