"""Arrays in awkward layouts, and a check of one attention against float64."""

from rankpin.kernels.bench.reference import normal, relative_error
from rankpin.kernels.fused_attention.api import attention, prepare
from rankpin.kernels.fused_attention.arguments import Arguments
from rankpin.kernels.fused_attention.reference import TOLERANCES, exact_attention
from rankpin.kernels.runtime.device import current_device
from rankpin.kernels.runtime.dtypes import BF16
from rankpin.kernels.runtime.memory import numpy_type
from rankpin.kernels.runtime.packages import cupy
from rankpin.kernels.runtime.views import view_of

# Each gives the shape to allocate for (batch, heads, length, dim), and the view to take of it.
LAYOUTS = {
    "head-major": lambda b, h, n, d: ((b, h, n, d), lambda x: x),
    "token-major": lambda b, h, n, d: ((b, n, h, d), lambda x: x.swapaxes(1, 2)),
    "sequence-first": lambda b, h, n, d: ((n, b, h, d), lambda x: x.transpose(1, 2, 0, 3)),
    "fused qkv": lambda b, h, n, d: ((b, n, 3, h, d), lambda x: x[:, :, 1].swapaxes(1, 2)),
    "part of a cache": lambda b, h, n, d: ((b, h + 1, n + 9, d + 8), lambda x: x[:, 1:, :n, 8:]),
}


class Poisoned:
    """A `view` into an allocation that is all NaN."""

    def __init__(self, shape, dtype, layout):
        stored, self._take = LAYOUTS[layout](*shape)
        self._bits = cupy.full(stored, 0xFFFF, "uint16")
        self.view = self._take(self._bits.view(numpy_type(dtype)))

    def surroundings_untouched(self):
        changed = ~self._bits
        self._take(changed)[...] = 0
        return not changed.any()


def inputs(shape, dtype=BF16, layouts=("head-major",) * 3):
    generator = cupy.random.default_rng(shape.queries + shape.keys)
    arrays = []
    for size, layout in zip((shape.q_shape, shape.kv_shape, shape.kv_shape), layouts, strict=True):
        arrays.append(Poisoned(size, dtype, layout).view)
        arrays[-1][...] = normal(generator, size, dtype)
    return arrays


def run_configuration(configuration, q, k, v, out, lse, causal, scale=None):
    views = [view_of(array, "array", 0) for array in (q, k, v, out, lse)]
    arguments = Arguments(*views, causal, q.shape[3] ** -0.5 if scale is None else scale)
    prepare(arguments, configuration, current_device()).run(0)


def check_attention(
    q, k, v, causal=False, scale=None, *, layout="head-major", configuration=None, portable=False
):
    """Returns the output. Without a configuration, the public call chooses one."""
    dtype = view_of(q, "q", 0).dtype
    out = Poisoned(q.shape, dtype, layout)
    lse = cupy.full(q.shape[:3], cupy.nan, "float32")
    if configuration is None:
        attention(q, k, v, causal, out.view, scale=scale, lse=lse, portable=portable)
    else:
        run_configuration(configuration, q, k, v, out.view, lse, causal, scale)

    expected, expected_lse = exact_attention(q, k, v, causal, scale)
    assert relative_error(out.view, expected) <= TOLERANCES[dtype]
    worst_row = cupy.abs(out.view.astype("float64") - expected).max(axis=3)
    assert (worst_row <= 4 * TOLERANCES[dtype] * cupy.abs(expected).max(axis=3)).all()
    cupy.testing.assert_allclose(lse, expected_lse, rtol=1e-5, atol=1e-4)
    assert out.surroundings_untouched()
    return out.view
