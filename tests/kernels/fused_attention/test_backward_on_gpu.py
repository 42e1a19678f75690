import dataclasses
import random

import pytest

from rankpin.kernels import attention, attention_backward
from rankpin.kernels.bench.reference import relative_error
from rankpin.kernels.fused_attention.peers import CUDNN, TorchAttention
from rankpin.kernels.fused_attention.reference import exact_gradients
from rankpin.kernels.fused_attention.shape import Shape
from rankpin.kernels.runtime.device import current_device
from rankpin.kernels.runtime.dtypes import BF16, FP16
from rankpin.kernels.runtime.packages import cupy
from tests.kernels.fused_attention.arrays import (
    BACKWARD_TILINGS,
    LAYOUTS,
    USUAL_DIMS,
    both_paths,
    check_gradients,
    each_on_its_gpu,
    fits_this_gpu,
    fused_tiling,
    inputs,
    needs_hopper,
    run_configuration,
)

pytestmark = pytest.mark.needs("gpu")


def both_passes(d_out, q, k, v, causal=False, deterministic=True, **options):
    lse = cupy.empty(q.shape[:3], "float32")
    out = attention(q, k, v, causal, lse=lse, **options)
    arrays = d_out, q, k, v, out, lse
    return attention_backward(*arrays, causal, deterministic=deterministic, **options)


def fused_passes(d_out, q, k, v, causal):
    lse, gradients = cupy.empty(q.shape[:3], "float32"), [*map(cupy.empty_like, (q, k, v))]
    out = attention(q, k, v, causal, lse=lse)
    run_configuration(fused_tiling(q.shape[3]), (q, k, v, out, lse, d_out, *gradients), causal)
    return gradients


@each_on_its_gpu(BACKWARD_TILINGS)
def test_every_tiling_with_several_tiles_to_a_block(dim, tiling):
    if not fits_this_gpu(dim, tiling):
        pytest.skip("this GPU has too little shared memory")
    for batch, queries, keys, splits in [(13, 700, 700, 1), (5, 333, 1100, 4), (7, 900, 390, 7)]:
        configuration = dataclasses.replace(tiling, q_splits=splits, kv_splits=splits)
        arrays = inputs(Shape(batch, 9, 3, queries, keys, dim))
        for causal, window in (False, None), (True, None), (False, (200, 31)):
            options = {"configuration": configuration, "portable": tiling.portable}
            check_gradients(*arrays, causal, window=window, **options)


@needs_hopper
@pytest.mark.parametrize("seed", range(12))
def test_the_fused_kernel_on_random_shapes_and_layouts(seed):
    """By itself, a call would not choose it for shapes this small."""
    draw = random.Random(seed)
    kv_heads, group = draw.randint(1, 3), draw.choice([1, 1, 3])
    queries, keys = (draw.choice([1, draw.randint(2, 70), draw.randint(71, 1200)]) for _ in "qk")
    dim = [8, 56, 64, 72, 104, 128][seed % 6]
    shape = Shape(draw.randint(1, 3), kv_heads * group, kv_heads, queries, keys, dim)
    *layouts, layout = draw.choices(list(LAYOUTS), k=4)
    arrays = inputs(shape, draw.choice([BF16, FP16]), layouts)
    options = {"layout": layout, "configuration": fused_tiling(dim)}
    for mask in {}, {"causal": True, "scale": -0.1}, {"window": (draw.randint(0, 400), 9)}:
        check_gradients(*arrays, **options, **mask)


@needs_hopper
@pytest.mark.parametrize("dim", [64, 128])
def test_the_keys_that_pad_a_short_tile_add_nothing_to_a_fused_dq(dim):
    """Their scores are 0, which is far above an lse of minus infinity, or of -20 in fp16."""
    q, k, v = inputs(Shape(1, 2, 2, 600, 130, dim), FP16)
    dq, _, _ = check_gradients(q, k, v, True, configuration=fused_tiling(dim))
    assert not dq[:, :, :470].astype("float32").any()
    q[..., 0], k[..., 0] = -100 * dim**0.5 / 4, 1
    check_gradients(q, k, v, configuration=fused_tiling(dim))


@both_paths
@pytest.mark.parametrize("scale", [0.0, 0.3, -0.3])
def test_any_scale(scale, portable):
    check_gradients(*inputs(Shape(2, 4, 4, 200, 300, 64)), True, scale=scale, portable=portable)


@both_paths
@pytest.mark.parametrize("keys", [1, 130])
def test_a_fully_masked_row_has_no_gradient(keys, portable):
    dq, _, _ = check_gradients(*inputs(Shape(2, 4, 4, 600, keys, 64)), True, portable=portable)
    assert not dq[:, :, : 600 - keys].astype("float32").any()


@both_paths
@pytest.mark.parametrize(("queries", "keys"), [(70, 0), (0, 70), (0, 0)])
def test_without_queries_or_keys_gradients_are_zero(queries, keys, portable):
    q, k, v = inputs(Shape(2, 4, 4, 70, 70, 64))
    q, k, v = q[:, :, :queries], k[:, :, :keys], v[:, :, :keys]
    for gradient, array in zip(both_passes(q, q, k, v, portable=portable), (q, k, v), strict=True):
        assert gradient.shape == array.shape
        assert not gradient.astype("float32").any()


@both_paths
@pytest.mark.parametrize("dim", USUAL_DIMS)
@pytest.mark.parametrize(
    "sizes", [(8, 16, 4, 1000, 1000), (1, 8, 1, 900, 900), (1, 8, 8, 16000, 16000)], ids=str
)
def test_gradients_repeat_bit_for_bit(sizes, dim, portable):
    q, k, v = inputs(Shape(*sizes, dim))
    first, *others = (both_passes(q, q, k, v, True, portable=portable) for _ in range(6))
    for gradients in others:
        for one, other in zip(first, gradients, strict=True):
            assert (one.view("uint16") == other.view("uint16")).all()


@pytest.mark.parametrize("deterministic", [False, True])
def test_memory_is_linear_in_length(deterministic):
    q, k, v = inputs(Shape(1, 1, 1, 100_000, 100_000, 64))
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        dq, _, _ = both_passes(q, q, k, v, True, deterministic)
    assert pool.total_bytes() < 10 * q.nbytes  # the scores would take 1,500 times
    last = q[:, :, -50:]
    assert relative_error(dq[:, :, -50:], exact_gradients(last, last, k, v, True)[0]) < 1e-2


@pytest.mark.needs("module:torch")
@pytest.mark.parametrize("dtype", [BF16, FP16], ids=lambda dtype: dtype.name)
@pytest.mark.parametrize("dim", USUAL_DIMS)
def test_each_error_is_at_most_twice_cudnns(dim, dtype):
    q, k, v = inputs(Shape(2, 8, 2, 1000, 1000, dim), dtype)
    d_out = q[::-1].copy()
    for deviation in (1, 3, 10, 30, 100):
        wide = (deviation * q.astype("float32")).astype(q.dtype)
        exact = exact_gradients(d_out, wide, k, v, True)
        peer = TorchAttention(CUDNN, wide, k, v, True, d_out=d_out)
        limits = [2 * error for error in map(relative_error, peer(), exact)]
        results = [both_passes(d_out, wide, k, v, True, portable=each) for each in (False, True)]
        if dim <= 128 and current_device().capability == 90:
            results.append(fused_passes(d_out, wide, k, v, True))
        for ours in results:
            for error, limit in zip(map(relative_error, ours, exact), limits, strict=True):
                assert error <= limit, deviation
