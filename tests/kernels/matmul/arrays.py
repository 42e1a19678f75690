"""Operands in awkward layouts, and a check of one product against float64."""

from rankpin.kernels import gemm
from rankpin.kernels.bench.reference import TOLERANCES, as_float64, normal, relative_error
from rankpin.kernels.matmul.call import prepare, problem_of
from rankpin.kernels.matmul.product import Arguments
from rankpin.kernels.runtime.device import current_device
from rankpin.kernels.runtime.dtypes import BF16
from rankpin.kernels.runtime.packages import cupy
from rankpin.kernels.runtime.views import view_of

# Each gives the shape to allocate for a batch of rows × columns, and the view to take of it.
LAYOUTS = {
    "dense": lambda r, c: ((r, c), lambda x: x),
    "transposed": lambda r, c: ((c, r), lambda x: x.swapaxes(-1, -2)),
    "padded": lambda r, c: ((r + 1, c + 32 - c % 16), lambda x: x[..., :r, :c]),
    "padded transposed": lambda r, c: (
        (c + 1, r + 32 - r % 16),
        lambda x: x[..., :c, :r].swapaxes(-1, -2),
    ),
    "unaligned": lambda r, c: ((r, c + 3), lambda x: x[..., 1 : c + 1]),
    "every other": lambda r, c: ((2 * r, 2 * c), lambda x: x[..., ::2, ::2]),
    "reversed": lambda r, c: ((r, c), lambda x: x[..., ::-1, ::-1]),
}


class Matrix:
    """Normal values at `view`, within a `whole` allocation that is NaN everywhere else."""

    def __init__(self, generator, shape, dtype, layout="dense", poisoned=False):
        stored, self._take = LAYOUTS[layout](*shape[-2:])
        values = normal(generator, (*shape[:-2], *stored), dtype)
        self._bits = f"uint{8 * dtype.size}"
        self.whole = (~cupy.zeros(values.shape, self._bits)).view(values.dtype)
        if not poisoned:
            self._take(self.whole.view(self._bits))[...] = self._take(values.view(self._bits))
        self.view = self._take(self.whole)

    def float64(self):
        return self._take(as_float64(self.whole))

    def surroundings_untouched(self):
        changed = ~self.whole.view(self._bits)
        self._take(changed)[...] = 0
        return not changed.any()


def operands(m, n, k, dtype=BF16):
    generator = cupy.random.default_rng(0)
    return normal(generator, (m, k), dtype), normal(generator, (n, k), dtype).T


def assert_is_product(result, a, b):
    assert relative_error(result, as_float64(a) @ as_float64(b.T).T) < 4e-3


def arguments_of(a, b, out, alpha=1.0, beta=0.0):
    views = [view_of(array, "array", 0) for array in (a, b, out)]
    return Arguments(*views, alpha, beta)


def check_product(
    shape, dtype, result, layouts=("dense",) * 3, batch=(), pick=None, factors=(1.0, 0.0), **options
):
    """`pick` maps the problem to a configuration; without it the public call chooses."""
    m, n, k = shape
    alpha, beta = factors
    generator = cupy.random.default_rng(m + n + k)
    a = Matrix(generator, (*batch, m, k), dtype, layouts[0])
    b = Matrix(generator, (*batch, k, n), dtype, layouts[1])
    out = Matrix(generator, (*batch, m, n), result, layouts[2], poisoned=not beta)
    expected = alpha * (a.float64() @ b.float64()) + (beta * out.float64() if beta else 0)

    if pick is None:
        gemm(a.view, b.view, out.view, alpha=alpha, beta=beta, **options)
    else:
        arguments = arguments_of(a.view, b.view, out.view, alpha, beta)
        config, portable = pick(problem_of(arguments.product())), options.get("portable", False)
        prepare(arguments, current_device(), portable, config).run(0)

    # A handful of elements can cancel by chance, where a norm over many cannot.
    slack = 1 if expected.size > 100 else 8
    assert relative_error(out.float64(), expected) <= slack * TOLERANCES[dtype]
    assert out.surroundings_untouched()
