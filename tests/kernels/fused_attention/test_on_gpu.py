import dataclasses
import random

import pytest

from rankpin.kernels.fused_attention.api import attention
from rankpin.kernels.fused_attention.arguments import DIMS
from rankpin.kernels.fused_attention.hopper import TILINGS as HOPPER
from rankpin.kernels.fused_attention.portable import TILINGS as PORTABLE
from rankpin.kernels.fused_attention.shape import Shape
from rankpin.kernels.runtime.dtypes import BF16, FP16
from rankpin.kernels.runtime.packages import cupy
from tests.kernels.fused_attention.arrays import LAYOUTS, check_attention, inputs

pytestmark = pytest.mark.needs("gpu")
hopper = pytest.mark.needs("hopper")
both_paths = pytest.mark.parametrize(
    "portable", [pytest.param(False, marks=hopper, id="hopper"), pytest.param(True, id="portable")]
)

TILINGS = [
    pytest.param(dim, tiling, marks=() if tiling.portable else hopper)
    for dim in DIMS
    for tiling in HOPPER[dim] | PORTABLE[dim]
]


@both_paths
@pytest.mark.parametrize("seed", range(16))
def test_random_shapes_and_layouts(seed, portable):
    draw = random.Random(seed)
    kv_heads, group = draw.randint(1, 3), draw.choice([1, 1, 1, 3, 4, 71])
    queries, keys = (draw.choice([1, draw.randint(2, 70), draw.randint(71, 1200)]) for _ in "qk")
    shape = Shape(draw.randint(1, 3), kv_heads * group, kv_heads, queries, keys, draw.choice(DIMS))
    *layouts, layout = draw.choices(list(LAYOUTS), k=4)
    arrays = inputs(shape, draw.choice([BF16, FP16]), layouts)
    for causal in (False, True):
        check_attention(*arrays, causal, layout=layout, portable=portable)


@pytest.mark.parametrize(("pack", "splits"), [(1, 1), (4, 3), (1, 11)])
@pytest.mark.parametrize(("dim", "tiling"), TILINGS)
def test_every_tiling_with_several_tiles_to_a_block(dim, tiling, pack, splits):
    configuration = dataclasses.replace(tiling, pack=pack, splits=splits)
    for batch, queries, keys in [(13, 700, 700), (5, 333, 1500), (7, 900, 390), (50, 1, 777)]:
        arrays = inputs(Shape(batch, 9, 3, queries, keys, dim))
        for causal in (False, True):
            check_attention(*arrays, causal, configuration=configuration)


@both_paths
@pytest.mark.parametrize("scale", [0.0, 1e-12, 0.3, -0.3, 40.0, 1e25])
def test_any_scale(scale, portable):
    check_attention(*inputs(Shape(2, 4, 4, 200, 300, 64)), True, scale, portable=portable)


@both_paths
@pytest.mark.parametrize("queries", [1, 200])
@pytest.mark.parametrize("slope", [-3.0, -0.01, 0.01, 0.1, 3.0])
def test_scores_that_keep_rising_or_falling(slope, queries, portable):
    q, k, v = inputs(Shape(1, 2, 2, queries, 3000, 64), FP16)
    q[..., 0] = 8
    k[..., 0] = slope * (cupy.arange(3000) - 1500)
    check_attention(q, k, v, portable=portable)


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
