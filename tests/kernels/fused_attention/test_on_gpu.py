import dataclasses
import random

import pytest

from rankpin.kernels import attention
from rankpin.kernels.fused_attention.shape import Shape
from rankpin.kernels.runtime.dtypes import BF16, FP16
from rankpin.kernels.runtime.packages import cupy
from tests.kernels.fused_attention.arrays import (
    FORWARD_TILINGS,
    LAYOUTS,
    USUAL_DIMS,
    both_paths,
    check_attention,
    check_gradients,
    each_on_its_gpu,
    inputs,
)

pytestmark = pytest.mark.needs("gpu")


@both_paths
@pytest.mark.parametrize("seed", range(10))
def test_both_passes_on_random_shapes_and_layouts(seed, portable):
    draw = random.Random(seed)
    kv_heads, group = draw.randint(1, 3), draw.choice([1, 1, 1, 3, 4, 71])
    queries, keys = (draw.choice([1, draw.randint(2, 70), draw.randint(71, 1200)]) for _ in "qk")
    dim = draw.choice(USUAL_DIMS)
    shape = Shape(draw.randint(1, 3), kv_heads * group, kv_heads, queries, keys, dim)
    *layouts, layout = draw.choices(list(LAYOUTS), k=4)
    arrays = inputs(shape, draw.choice([BF16, FP16]), layouts)
    window = draw.choice([-1, 0, draw.randint(1, 400)]), draw.choice([-1, 0, draw.randint(1, 400)])
    for mask in {}, {"causal": True}, {"window": window}:
        check_attention(*arrays, layout=layout, portable=portable, **mask)
        check_gradients(*arrays, layout=layout, portable=portable, **mask)


@both_paths
@pytest.mark.parametrize("dim", [8, 40, 80, 104, 152, 208])
def test_both_passes_at_any_head_dim(dim, portable):
    """Beside each row lies NaN, which no kernel may read."""
    arrays = inputs(Shape(9, 8, 8, 380, 380, dim), layouts=["part of a cache"] * 3)
    check_attention(*arrays, True, layout="part of a cache", portable=portable)
    check_gradients(*arrays, True, layout="part of a cache", portable=portable)


@both_paths
@pytest.mark.parametrize("moves", [False, True], ids=["preallocated", "concatenated"])
def test_decode_with_a_growing_cache(moves, portable):
    q, k, v = inputs(Shape(2, 8, 2, 1, 1300, 128))
    for keys in (*range(1, 5), *range(126, 132), *range(1022, 1028), 1300, 127):
        cache = [cupy.full_like(each, cupy.nan)[:, :, :keys] for each in (k, v)]
        cache[0][...], cache[1][...] = k[:, :, :keys], v[:, :, :keys]
        if moves:
            cache = [each.copy() for each in cache]
        check_attention(q, *cache, True, portable=portable)
        check_attention(q, *cache, True, window=(500, 0), portable=portable)


@pytest.mark.parametrize(("pack", "splits"), [(1, 1), (4, 3), (1, 11)])
@each_on_its_gpu(FORWARD_TILINGS)
def test_every_tiling_with_several_tiles_to_a_block(dim, tiling, pack, splits):
    configuration = dataclasses.replace(tiling, pack=pack, splits=splits)
    for batch, queries, keys in [(13, 700, 700), (5, 333, 1500), (7, 900, 390), (50, 1, 777)]:
        arrays = inputs(Shape(batch, 9, 3, queries, keys, dim))
        for causal in (False, True):
            check_attention(*arrays, causal, configuration=configuration)


@both_paths
@pytest.mark.parametrize("scale", [0.0, 1e-12, 0.3, -0.3, 40.0, 1e25])
def test_any_scale(scale, portable):
    check_attention(*inputs(Shape(2, 4, 4, 200, 300, 64)), True, scale=scale, portable=portable)


@both_paths
@pytest.mark.parametrize("dtype", [BF16, FP16], ids=lambda dtype: dtype.name)
@pytest.mark.parametrize("queries", [1, 200])
@pytest.mark.parametrize("slope", [-3.0, -0.01, 0.01, 0.1, 3.0])
def test_scores_that_keep_rising_or_falling(slope, queries, dtype, portable):
    q, k, v = inputs(Shape(1, 2, 2, queries, 3000, 64), dtype)
    q[..., 0] = 8
    k[..., 0] = slope * (cupy.arange(3000) - 1500)
    check_attention(q, k, v, portable=portable)


@both_paths
@pytest.mark.parametrize("dtype", [BF16, FP16], ids=lambda dtype: dtype.name)
@pytest.mark.parametrize("scale", [3.0, -3.0, 20.0])
@pytest.mark.parametrize("shift", [0, -60], ids=["around zero", "of one sign"])
def test_scores_so_wide_that_most_blocks_raise_a_maximum(shift, scale, dtype, portable):
    q, k, v = inputs(Shape(1, 2, 2, 300, 3000, 128), dtype)
    q[..., 0], k[..., 0] = 1, shift
    check_attention(q, k, v, True, scale=scale, portable=portable)


@both_paths
@pytest.mark.parametrize("keys", [1, 130])
def test_a_fully_masked_row_gives_zeros(keys, portable):
    out = check_attention(*inputs(Shape(2, 4, 4, 600, keys, 64)), True, portable=portable)
    assert not out[:, :, : 600 - keys].astype("float32").any()


@both_paths
def test_no_keys_give_zeros_and_no_queries_nothing(portable):
    q, k, v = inputs(Shape(2, 4, 4, 70, 5, 64))
    lse = cupy.zeros(q.shape[:3], "float32")
    out = attention(q, k[:, :, :0], v[:, :, :0], out=q.copy(), lse=lse, portable=portable)
    assert not out.astype("float32").any()
    assert cupy.isneginf(lse).all()
    assert attention(q[:, :, :0], k, v, portable=portable).shape == (2, 4, 0, 64)


@both_paths
def test_keys_broadcast_over_the_batch(portable):
    q, k, v = inputs(Shape(3, 4, 4, 200, 300, 64))
    k, v = (cupy.broadcast_to(array[:1], array.shape) for array in (k, v))
    check_attention(q, k, v, portable=portable)
