"""The cases are made and checked on the host, so the sanitizer has only our kernels to watch."""

import dataclasses

import numpy as np
import pytest

from rankpin.kernels import attention, attention_backward
from rankpin.kernels.runtime.packages import cupy
from tests.kernels.fused_attention.arrays import (
    BACKWARD_TILINGS,
    FORWARD_TILINGS,
    both_paths,
    fits_this_gpu,
    run_configuration,
)
from tests.kernels.memcheck import assert_memcheck_passes

pytestmark = pytest.mark.needs("gpu")
DIMS = [56, 96, 128, 192, 256]  # the first is short of a whole panel, and of a whole k-block
SIZES = [(1, 1, False), (301, 77, True), (3, 1203, False)]


def on_gpu(*arrays, dtype="float16"):
    return [cupy.asarray(np.asarray(array, dtype)) for array in arrays]


def tilings_for(tilings, dim, portable):
    ours = [(most, each) for most, each in tilings if each.portable == portable and most >= dim]
    return [each for most, each in ours if most == ours[0][0]]


@pytest.mark.parametrize("dim", DIMS)
@both_paths
def test_values_of_one_average_to_one(portable, dim):
    generator = np.random.default_rng(dim)
    for queries, keys, causal in SIZES:
        q, k = (generator.normal(size=size) for size in ((2, 6, queries, dim), (2, 2, keys, dim)))
        inputs = on_gpu(q, k, np.ones_like(k))
        sees_keys = np.arange(queries)[:, None] >= (queries - keys if causal else 0)
        for tiling in tilings_for(FORWARD_TILINGS, dim, portable):
            for pack, splits in [(1, 1), (4, 2), (4, 9)]:
                (out,), lse = on_gpu(np.full(q.shape, np.nan)), cupy.empty(q.shape[:3], "float32")
                configuration = dataclasses.replace(tiling, pack=pack, splits=splits)
                run_configuration(configuration, (*inputs, out, lse), causal)
                assert np.allclose(out.get(), sees_keys, atol=2e-3)

        # Each query that sees a key then hands its d_out of one on to the values.
        for tiling in tilings_for(BACKWARD_TILINGS, dim, portable):
            for splits in (1, 3) if fits_this_gpu(dim, tiling) else ():
                gradients = on_gpu(np.ones_like(q), *(np.full_like(x, np.nan) for x in (q, k, k)))
                configuration = dataclasses.replace(tiling, q_splits=splits, kv_splits=splits)
                run_configuration(configuration, (*inputs, out, lse, *gradients), causal)
                _, dq, dk, dv = (each.get().astype("float32") for each in gradients)
                assert np.allclose(dv.sum(axis=2), 3 * sees_keys.sum(), rtol=5e-3)
                assert max(np.abs(dq).max(), np.abs(dk).max()) < 0.2


@both_paths
@pytest.mark.parametrize("offsets", [[0, 1, 1, 200, 333], [300, -5, 2**31 - 1, 0, 333, 7]], ids=str)
def test_packed_sequences_with_any_offsets(portable, offsets):
    q, k = on_gpu(np.zeros((333, 4, 128)), np.ones((333, 2, 128)))
    (out,), (lse,) = on_gpu(np.zeros(q.shape)), on_gpu(np.zeros((4, 333)), dtype="float32")
    (cu_seqlens,) = on_gpu(offsets, dtype="int32")
    options = {"window": (50, 0), "cu_seqlens_q": cu_seqlens, "portable": portable}
    attention(q, k, k, out=out, lse=lse, **options)
    dq, _, _ = attention_backward(q, q, k, k, out, lse, **options)
    if offsets == sorted(offsets):
        assert (out.get() == 1).all()
        assert not dq.get().any()


@pytest.mark.system
@pytest.mark.needs("compute-sanitizer")
@pytest.mark.parametrize("dim", DIMS)
@both_paths
def test_every_tiling_stays_within_its_arrays(portable, dim, request):
    case = request.node.callspec.id
    assert_memcheck_passes([f"{__file__}::test_values_of_one_average_to_one[{case}]"])


@pytest.mark.system
@pytest.mark.needs("compute-sanitizer")
@both_paths
def test_packed_sequences_stay_within_their_arrays(portable, request):
    assert_memcheck_passes([__file__, "-k", f"any_offsets and {request.node.callspec.id}"])
