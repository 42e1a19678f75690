"""Arrays and problems on paper: addresses that nothing reads, so that no GPU is needed."""

import itertools

from rankpin.kernels.matmul.call import problem_of
from rankpin.kernels.matmul.product import Arguments
from rankpin.kernels.runtime.views import View, row_major_strides
from tests.kernels.machine_code import H100

_addresses = itertools.count(1 << 44, 1 << 44)


def array(shape, dtype, transposed=False):
    *batch, rows, columns = row_major_strides(shape, dtype.size)
    if transposed:
        rows, columns = dtype.size, shape[-2] * dtype.size
    return View(next(_addresses), dtype, tuple(shape), (*batch, rows, columns), 0)


def product(a, b, out, beta=0.0, scale_a=None):
    arguments = Arguments(a, b, out, 1.0, beta, scale_a)
    arguments.check(H100)
    return arguments.product()


def product_for(case, beta=0.0):
    a = array((case.batch, case.m, case.k), case.operand_type, case.layout[0] == "t")
    b = array((case.batch, case.k, case.n), case.operand_type, case.layout[1] == "t")
    return product(a, b, array((case.batch, case.m, case.n), case.result_type), beta)


def problem_for(case, beta=0.0):
    return problem_of(product_for(case, beta))
