import dataclasses

import numpy as np
import pytest

from rankpin.kernels.fused_attention.arguments import DIMS
from rankpin.kernels.fused_attention.hopper import TILINGS as HOPPER
from rankpin.kernels.fused_attention.portable import TILINGS as PORTABLE
from rankpin.kernels.fused_attention.shape import Shape
from rankpin.kernels.runtime.packages import cupy
from tests.kernels.fused_attention.arrays import run_configuration
from tests.kernels.memcheck import assert_memcheck_passes

pytestmark = pytest.mark.needs("gpu")
each_dim = pytest.mark.parametrize("dim", DIMS)
each_path = pytest.mark.parametrize(
    "tilings",
    [
        pytest.param(HOPPER, marks=pytest.mark.needs("hopper"), id="hopper"),
        pytest.param(PORTABLE, id="portable"),
    ],
)


@each_dim
@each_path
def test_values_of_one_average_to_one(tilings, dim):
    """Made and checked on the host, so that the sanitizer has only our kernels to watch."""
    generator = np.random.default_rng(dim)
    for queries, keys, causal in [(1, 1, False), (301, 77, True), (3, 1203, False)]:
        shape = Shape(2, 6, 2, queries, keys, dim)
        q, k = (generator.normal(size=size) for size in (shape.q_shape, shape.kv_shape))
        inputs = [cupy.asarray(array.astype("float16")) for array in (q, k, np.ones_like(k))]
        sees_keys = np.arange(queries)[:, None] >= (queries - keys) * causal
        for tiling in tilings[dim]:
            for pack, splits in [(1, 1), (4, 2), (4, 9)]:
                out = cupy.asarray(np.full(q.shape, np.nan, "float16"))
                lse = cupy.empty(q.shape[:3], "float32")
                configuration = dataclasses.replace(tiling, pack=pack, splits=splits)
                run_configuration(configuration, *inputs, out, lse, causal)
                assert np.allclose(out.get(), sees_keys, atol=2e-3)


@pytest.mark.system
@pytest.mark.needs("compute-sanitizer")
@each_dim
@each_path
def test_attention_stays_within_its_arrays(tilings, dim, request):
    case = request.node.callspec.id
    assert_memcheck_passes([f"{__file__}::test_values_of_one_average_to_one[{case}]"])
