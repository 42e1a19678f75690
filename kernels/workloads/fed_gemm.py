"""What offloading one product costs: send A and B, multiply, fetch C, and wait for it."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from rankpin.kernels import gemm
from rankpin.kernels.bench.shapes import gemm_sizes
from rankpin.kernels.bench.timing import timing_stream
from rankpin.kernels.runtime.dtypes import DTYPES
from rankpin.kernels.runtime.errors import NoKernel
from rankpin.kernels.runtime.memory import numpy_type
from rankpin.kernels.runtime.packages import cupy
from rankpin.kernels.workloads import gpu, host_copy
from rankpin.kernels.workloads.checks import check_product, fill
from rankpin.kernels.workloads.gemm import SHAPE
from rankpin.kernels.workloads.host_copy import PinnedBuffer
from rankpin.kernels.workloads.kind import CPU_DTYPES, DTYPE, GPU_ONLY, WorkloadKind
from rankpin.kernels.workloads.metric import Ceilings, Metric
from rankpin.kernels.workloads.prepared import PreparedWorkload, RankContext

_CEILING_BYTES = 64 << 20


def prepare(context: RankContext, dtype: str, shape: str) -> PreparedWorkload:
    _, m, n, k = gemm_sizes(shape)
    element, stream = numpy_type(DTYPES[dtype]), timing_stream()
    metric = Metric.of_gemm(m, n, k, element.itemsize)
    context.require_memory(metric.bytes)
    a, b, c = (PinnedBuffer(size, element) for size in ((m, k), (k, n), (m, n)))
    fill(a.host, seed=1)
    fill(b.host, seed=2)
    implementation, multiply = _multiplier(a.device, b.device, c.device, dtype)
    c.host[:] = np.nan
    c.to_gpu()

    def call() -> None:
        a.to_gpu()
        b.to_gpu()
        multiply()
        c.from_gpu()
        stream.synchronize()

    call()
    check_product(a.host, b.host, c.host, gpu.computed_in(dtype))
    ceilings = functools.partial(_ceilings, context, dtype)
    return PreparedWorkload(
        replace(metric, link_bytes=metric.bytes), implementation, context.timed(call), ceilings
    )


def _multiplier(a: Any, b: Any, c: Any, dtype: str) -> tuple[str, Callable[[], object]]:
    stream = timing_stream()

    def vendors() -> None:
        with stream:
            cupy.matmul(a, b, out=c)

    ours = functools.partial(gemm, a, b, out=c, stream=stream)
    try:
        ours()
    except NoKernel as reason:
        return f"CuPy matmul (fallback: {reason})", vendors
    return gpu.labelled("rankpin", dtype), ours


@functools.cache
def _ceilings(context: RankContext, dtype: str) -> Ceilings:
    link = context.best_rate(host_copy.prepare(context, _CEILING_BYTES, "to-gpu"))
    return replace(gpu.ceilings(context, dtype), link_bytes_per_second=link)


_KEYS = {"device": GPU_ONLY, "dtype": DTYPE, "shape": SHAPE}
_DTYPES = ("bf16", "fp16", "tf32", *CPU_DTYPES)
KIND = WorkloadKind(prepare, _KEYS, _DTYPES, needs_gpu=True, size_axis="n")
