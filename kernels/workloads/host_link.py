"""Workloads in which the host drives the GPU, so that the distance between the two shows."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from rankpin.kernels import gemm
from rankpin.kernels.bench.timing import timing_stream
from rankpin.kernels.dtypes import DTYPES
from rankpin.kernels.errors import NoKernel
from rankpin.kernels.runtime.memory import numpy_type
from rankpin.kernels.runtime.packages import cupy
from rankpin.kernels.workloads import gpu
from rankpin.kernels.workloads.checks import check_product, fill, require
from rankpin.kernels.workloads.exercise import Exercise, Team
from rankpin.kernels.workloads.metric import Ceilings, Metric

_CEILING_BYTES = 64 << 20
_GRAPH_KERNELS = 256
_COUNTING_KERNEL = 'extern "C" __global__ void count(unsigned long long* n) { ++*n; }'


class _Mirrored:
    """An array in pinned host memory, which the rank's memory policy places, and its GPU twin."""

    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        count = math.prod(shape)
        pinned = cupy.cuda.PinnedMemory(count * np.dtype(dtype).itemsize)
        memory = cupy.cuda.PinnedMemoryPointer(pinned, 0)
        self.host = np.frombuffer(memory, dtype, count).reshape(shape)
        self.device = cupy.empty(shape, dtype)
        self._copy = (memory.ptr, self.host.nbytes, timing_stream())

    def to_gpu(self) -> None:
        self.device.data.copy_from_host_async(*self._copy)

    def from_gpu(self) -> None:
        self.device.data.copy_to_host_async(*self._copy)


def copy(team: Team, size: int, direction: str) -> Exercise:
    team.require_memory(3 * size)
    buffer, stream = _Mirrored((size,), np.uint8), timing_stream()
    pattern = np.frombuffer(np.random.default_rng(0).bytes(size), np.uint8)
    buffer.host[:] = pattern
    buffer.to_gpu()
    stream.synchronize()
    np.invert(pattern, out=buffer.host)
    buffer.from_gpu()
    stream.synchronize()
    require(np.array_equal(buffer.host, pattern), "the copy to the GPU and back")
    call = buffer.to_gpu if direction == "to-gpu" else buffer.from_gpu
    metric = Metric("B/s", True, work=size, link_bytes=size)
    return Exercise(metric, "pinned asynchronous copies", team.timed(call, stream.synchronize))


def fed_gemm(team: Team, m: int, n: int, k: int, dtype: str) -> Exercise:
    """What offloading one product costs: send A and B, multiply, fetch C, and wait for it."""
    element, stream = numpy_type(DTYPES[dtype]), timing_stream()
    metric = Metric.of_gemm(m, n, k, element.itemsize)
    team.require_memory(metric.bytes)
    a, b, c = (_Mirrored(shape, element) for shape in ((m, k), (k, n), (m, n)))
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
    ceilings = functools.partial(_ceilings, team, dtype)
    return Exercise(
        replace(metric, link_bytes=metric.bytes), implementation, team.timed(call), ceilings
    )


def launch(team: Team, mode: str) -> Exercise:
    """How fast the rank can start kernels that do next to nothing."""
    kernel, stream = cupy.RawKernel(_COUNTING_KERNEL, "count"), timing_stream()
    with stream:
        counter = cupy.zeros(1, np.uint64)
    call = functools.partial(kernel, (1,), (1,), (counter,), stream=stream)
    call()  # compiling cannot be captured
    kernels = _GRAPH_KERNELS if mode == "graph" else 1
    if mode == "graph":
        stream.begin_capture()
        for _ in range(kernels):
            call()
        call = functools.partial(stream.end_capture().launch, stream)
    call()

    def wait() -> int:
        return int(counter.get(stream)[0])  # also keeps alive what the graph points at

    require(wait() == 1 + kernels, "counting launches")
    name = f"CUDA graph of {kernels} kernels" if mode == "graph" else "CuPy launches"
    return Exercise(Metric("launch/s", True, work=kernels), name, team.timed(call, wait))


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
def _ceilings(team: Team, dtype: str) -> Ceilings:
    link = team.best(copy(team, _CEILING_BYTES, "to-gpu"))
    return replace(gpu.ceilings(team, dtype), link_bytes_per_second=link)
