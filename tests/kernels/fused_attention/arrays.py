"""Arrays in awkward layouts, and checks of both passes against float64."""

import itertools

import pytest

from rankpin.kernels import attention, attention_backward
from rankpin.kernels.bench.reference import normal, relative_error
from rankpin.kernels.fused_attention import hopper, portable
from rankpin.kernels.fused_attention.arguments import Arguments, BackwardArguments
from rankpin.kernels.fused_attention.configuration import BackwardConfiguration
from rankpin.kernels.fused_attention.plans import prepare
from rankpin.kernels.fused_attention.reference import (
    GRADIENT_TOLERANCES,
    TOLERANCES,
    exact_attention,
    exact_gradients,
)
from rankpin.kernels.runtime.device import current_device
from rankpin.kernels.runtime.dtypes import BF16
from rankpin.kernels.runtime.memory import numpy_type
from rankpin.kernels.runtime.packages import cupy
from rankpin.kernels.runtime.views import view_of

USUAL_DIMS = (64, 128, 256)

# Each gives the shape to allocate for (batch, heads, length, dim), and the view to take of it.
LAYOUTS = {
    "head-major": lambda b, h, n, d: ((b, h, n, d), lambda x: x),
    "token-major": lambda b, h, n, d: ((b, n, h, d), lambda x: x.swapaxes(1, 2)),
    "sequence-first": lambda b, h, n, d: ((n, b, h, d), lambda x: x.transpose(1, 2, 0, 3)),
    "fused qkv": lambda b, h, n, d: ((b, n, 3, h, d), lambda x: x[:, :, 1].swapaxes(1, 2)),
    "part of a cache": lambda b, h, n, d: ((b, h + 1, n + 9, d + 8), lambda x: x[:, 1:, :n, 8:]),
}

needs_hopper = pytest.mark.needs("hopper")
both_paths = pytest.mark.parametrize(
    "portable",
    [pytest.param(False, marks=needs_hopper, id="hopper"), pytest.param(True, id="portable")],
)

# Each with the largest head dim that it serves.
FORWARD_TILINGS = [
    (dim, tiling)
    for backend in (hopper.Forward, portable.Forward)
    for dim, tilings in backend.TILINGS.items()
    for tiling in tilings
]


def _covering(tilings):
    """Pairs in which each tiling of either kind occurs."""
    pairs = zip(*map(itertools.cycle, tilings), strict=False)
    return itertools.islice(pairs, max(map(len, tilings)))


FUSED_TILINGS = [
    (dim, BackwardConfiguration.of_fused(*tile))
    for dim, tilings in hopper.Backward.TILINGS.items()
    for tile in tilings.fused
]
BACKWARD_TILINGS = [
    (dim, BackwardConfiguration(*dq, 1, *dkv, 1, backend.PORTABLE))
    for backend in (hopper.Backward, portable.Backward)
    for dim, tilings in backend.TILINGS.items()
    for dq, dkv in _covering([tilings.dq, tilings.dkv])
] + FUSED_TILINGS


def fused_tiling(dim):
    return next(tiling for most, tiling in FUSED_TILINGS if most >= dim)


def fits_this_gpu(dim, tiling):
    need = max(portable.shared_bytes(kernel, dim) for kernel in tiling.kernels)
    return not tiling.portable or need <= current_device().shared_bytes


def each_on_its_gpu(tilings):
    cases = [
        pytest.param(dim, tiling, marks=() if tiling.portable else needs_hopper)
        for dim, tiling in tilings
    ]
    return pytest.mark.parametrize(("dim", "tiling"), cases)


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


def _drawn(generator, shape, dtype, layout):
    array = Poisoned(shape, dtype, layout).view
    array[...] = normal(generator, shape, dtype)
    return array


def inputs(shape, dtype=BF16, layouts=("head-major",) * 3):
    generator = cupy.random.default_rng(shape.queries + shape.keys)
    sizes = shape.q_shape, shape.kv_shape, shape.kv_shape
    return [_drawn(generator, size, dtype, each) for size, each in zip(sizes, layouts, strict=True)]


def run_configuration(configuration, arrays, causal, scale=None, window=None):
    """`arrays` are q, k, v, out and lse; and for the backward pass d_out, dq, dk and dv."""
    views = [view_of(array, "array", 0) for array in arrays]
    scale = views[0].shape[3] ** -0.5 if scale is None else scale
    call = Arguments(*views[:5], causal, scale, window)
    if views[5:]:
        call = BackwardArguments(call, *views[5:])
    prepare(call, configuration, current_device()).run(0)


def check_attention(
    q, k, v, causal=False, *, layout="head-major", configuration=None, portable=False, **options
):
    """Returns the output. Without a configuration, the public call chooses one."""
    dtype = view_of(q, "q", 0).dtype
    out = Poisoned(q.shape, dtype, layout)
    lse = cupy.full(q.shape[:3], cupy.nan, "float32")
    if configuration is None:
        attention(q, k, v, causal, out.view, lse=lse, portable=portable, **options)
    else:
        run_configuration(configuration, (q, k, v, out.view, lse), causal, **options)

    expected, expected_lse = exact_attention(q, k, v, causal, **options)
    assert relative_error(out.view, expected) <= TOLERANCES[dtype]
    worst_row = cupy.abs(out.view.astype("float64") - expected).max(axis=3)
    assert (worst_row <= 4 * TOLERANCES[dtype] * cupy.abs(expected).max(axis=3)).all()
    cupy.testing.assert_allclose(lse, expected_lse, rtol=1e-5, atol=1e-4)
    assert out.surroundings_untouched()
    return out.view


def assert_gradients_close(gradients, exact, dtype):
    """Also element by element. With a single key, dQ and dK are zero but for rounding."""
    tolerance = GRADIENT_TOLERANCES[dtype]
    rounding = 1e-5 * float(cupy.abs(exact[2]).max())
    for name, gradient, expected in zip(("dq", "dk", "dv"), gradients, exact, strict=True):
        errors = cupy.abs(gradient.astype("float64") - expected)
        allowed = tolerance * cupy.linalg.norm(expected) + rounding * errors.size**0.5
        assert cupy.linalg.norm(errors) <= allowed, name
        assert errors.max() <= 4 * tolerance * cupy.abs(expected).max() + 10 * rounding, name


def check_gradients(
    q, k, v, causal=False, *, layout="head-major", configuration=None, portable=False, **options
):
    """Returns dQ, dK and dV."""
    dtype = view_of(q, "q", 0).dtype
    lse = cupy.empty(q.shape[:3], "float32")
    out = attention(q, k, v, causal, lse=lse, portable=portable, **options)
    d_out = _drawn(cupy.random.default_rng(1), q.shape, dtype, layout)
    poisoned = [Poisoned(each.shape, dtype, layout) for each in (q, k, v)]
    dq, dk, dv = gradients = [each.view for each in poisoned]
    if configuration is None:
        arrays = d_out, q, k, v, out, lse
        attention_backward(*arrays, causal, dq=dq, dk=dk, dv=dv, portable=portable, **options)
    else:
        run_configuration(configuration, (q, k, v, out, lse, d_out, *gradients), causal, **options)

    assert_gradients_close(gradients, exact_gradients(d_out, q, k, v, causal, **options), dtype)
    assert all(each.surroundings_untouched() for each in poisoned)
    return gradients
