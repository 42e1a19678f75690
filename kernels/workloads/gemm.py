"""A matrix product: rankpin's kernel on a GPU, and NumPy's BLAS on the rank's cores."""

import contextlib
import functools
import math

import numpy as np
from threadpoolctl import threadpool_info

from rankpin.common import values
from rankpin.common.errors import RankpinError
from rankpin.common.formatting import counted
from rankpin.common.yamlfile import Value
from rankpin.kernels.bench.gemm import GemmCase
from rankpin.kernels.bench.shapes import gemm_sizes
from rankpin.kernels.runtime.dtypes import DTYPES
from rankpin.kernels.workloads import bandwidth, gpu
from rankpin.kernels.workloads.checks import check_product, fill
from rankpin.kernels.workloads.kind import DEVICE, DTYPE, GPU_DTYPES, Key, WorkloadKind
from rankpin.kernels.workloads.metric import Ceilings, Metric
from rankpin.kernels.workloads.prepared import PreparedWorkload, RankContext

_CEILING_SIDE = 1280  # of one thread's GEMM, where BLAS has all but reached its peak
_CEILING_BYTES = 64 << 20  # for each thread, of at least three: past their share of the cache


def prepare(context: RankContext, device: str, dtype: str, shape: str) -> PreparedWorkload:
    _, m, n, k = gemm_sizes(shape)
    if device == "gpu":
        return gpu.prepare_case(context, GemmCase(m, n, k, dtype=gpu.computed_in(dtype)), dtype)
    return _on_cpu(context, m, n, k, dtype)


def _on_cpu(context: RankContext, m: int, n: int, k: int, dtype: str) -> PreparedWorkload:
    metric = Metric.of_gemm(m, n, k, DTYPES[dtype].size)
    context.require_memory(metric.bytes)
    element = DTYPES[dtype].numpy
    a, b = fill(np.empty((m, k), element), seed=1), fill(np.empty((k, n), element), seed=2)
    c = np.full((m, n), np.nan, element)
    call = functools.partial(np.matmul, a, b, out=c)
    call()
    check_product(a, b, c, dtype)
    ceilings = functools.partial(cpu_ceilings, context, dtype)
    return PreparedWorkload(metric, blas(), context.timed(call), ceilings)


def blas() -> str:
    """The library behind NumPy's products, with the threads that it really uses."""
    for pool in threadpool_info():
        if pool["user_api"] == "blas":
            name = {"openblas": "OpenBLAS"}.get(pool["internal_api"], pool["internal_api"].upper())
            return f"{name} {pool['version']}, {counted(pool['num_threads'], 'thread')}"
    return "NumPy's own BLAS (fallback: threads not controlled)"


@functools.cache
def cpu_ceilings(context: RankContext, dtype: str) -> Ceilings:
    side = 64 * round(_CEILING_SIDE * math.cbrt(context.threads) / 64)
    flops = context.best_rate(_on_cpu(context, side, side, side, dtype))
    size = min(_CEILING_BYTES * max(3, context.threads), (context.memory or math.inf) / 2)
    return Ceilings(flops, context.best_rate(bandwidth.prepare(context, int(size))))


def _shape(value: Value) -> str:
    """MxNxK, from that, from [M, N, K], or from one side of a cube."""
    text = "x".join(item.text() for item in value.items())
    with contextlib.suppress(RankpinError):
        batch, *sides = gemm_sizes(text)
        if batch == 1 and all(1 <= side <= values.MAX_COUNT for side in sides):
            return "x".join(map(str, sides))
    raise value.error(
        f"expected MxNxK with each from 1 to {values.MAX_COUNT:,}, such as 4096x4096x4096,"
        f" not {text!r}"
    )


SHAPE = Key(_shape, "4096x4096x4096", "1024x1024x1024", label="value")
KIND = WorkloadKind(
    prepare, {"device": DEVICE, "dtype": DTYPE, "shape": SHAPE}, GPU_DTYPES, size_axis="n"
)
