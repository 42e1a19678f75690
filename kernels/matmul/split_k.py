"""Split-K: the GEMM writes each split's sums to scratch, and a second kernel adds them up."""

import ctypes
from ctypes import c_int
from typing import Any

import numpy as np

from rankpin.kernels.matmul.params import Output
from rankpin.kernels.matmul.problem import Problem
from rankpin.kernels.matmul.product import Product
from rankpin.kernels.runtime.addresses import Address
from rankpin.kernels.runtime.compiler import Source, template
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.dtypes import DType
from rankpin.kernels.runtime.launch import KernelLaunch, load
from rankpin.kernels.runtime.rounding import ceil_div, round_up
from rankpin.kernels.runtime.views import View

LOADS_IN_FLIGHT = 16  # splits that reduce.cuh reads at once
_MAX_PARTIAL_BYTES = 32 << 20
_MIN_K_TILES = 2  # in a split
_VECTOR_BYTES = 16


class _Params(ctypes.Structure):
    _fields_ = (
        ("partials", Address),
        ("output", Output),
        ("batch", c_int),
        ("splits", c_int),
        ("row_vectors", c_int),
    )


def most_splits(problem: Problem) -> Any:
    """An array, if M is one."""
    fitting = _MAX_PARTIAL_BYTES // partial_bytes(problem, 1)
    return np.minimum(problem.k_tiles // _MIN_K_TILES, fitting)


def useful_splits(problem: Problem, tiles: int, resident: int) -> list[int]:
    """1, and the splits that fill half or all of the `resident` tiles that run at once."""
    most = int(most_splits(problem))
    wanted = (max(1, min(most, part // tiles)) for part in (0, resident // 2, resident))
    # Equal shares may cover K with fewer splits than were asked for.
    return sorted({ceil_div(problem.k_tiles, ceil_div(problem.k_tiles, each)) for each in wanted})


def _row_bytes(columns: int, accumulator: DType) -> int:
    return round_up(columns * accumulator.size, _VECTOR_BYTES)


def partial_bytes(problem: Problem, splits: int) -> int:
    return problem.batch * splits * problem.m * _row_bytes(problem.n, problem.accumulator)


def partial_problem(problem: Problem, splits: int) -> Problem:
    """What is left for the GEMM kernel to do."""
    if splits == 1:
        return problem
    return problem._replace(result=problem.accumulator, aligned_result=True, has_beta=False)


def partials_at(out: View, accumulator: DType, splits: int, pointer: int) -> View:
    batch, m, n = out.shape
    row_bytes = _row_bytes(n, accumulator)
    strides = (m * row_bytes, row_bytes, accumulator.size)
    return View(pointer, accumulator, (batch * splits, m, n), strides, out.device)


def source(accumulator: DType, result: DType) -> Source:
    kernel = template("gemm::Reduce", accumulator.name, result.name)
    return Source("rankpin_reduce", "gemm/reduce.cuh", kernel)


def launch(product: Product, partials: View, device: Device) -> KernelLaunch:
    batch, m, _ = product.out.shape
    row_vectors = partials.strides[1] // _VECTOR_BYTES
    splits = partials.shape[0] // batch
    kernel = load(source(partials.dtype, product.out.dtype), device)
    params = _Params(partials.pointer, Output.of(product), batch, splits, row_vectors)
    return KernelLaunch(kernel, ceil_div(batch * m * row_vectors, kernel.threads), params)
