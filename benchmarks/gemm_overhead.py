"""What a warm `gemm` call costs besides the product: host time, and extra device memory.

Run from the checkout, on a GPU with PyTorch: python -m benchmarks.gemm_overhead
"""

import statistics
import time
from collections.abc import Callable
from functools import partial

import cupy
import torch

from rankpin.cli.output import print_table
from rankpin.kernels import gemm

SHAPES = [
    (1024, 1024, 1024),
    (8192, 8192, 8192),  # stream-K
    (256, 256, 65536),  # split-K
    (4095, 4097, 4099),  # copied
    (255, 257, 20001),  # copied and split
]
_CALLS = 40  # few enough that the launch queue never fills


def host_seconds(call: Callable[[], object]) -> float:
    samples = []
    for _ in range(9):
        cupy.cuda.Device().synchronize()
        start = time.perf_counter()
        for _ in range(_CALLS):
            call()
        samples.append((time.perf_counter() - start) / _CALLS)
    return statistics.median(samples)


def measure(m: int, n: int, k: int, unused_stream: cupy.cuda.Stream) -> list[str]:
    a, weights, out = (cupy.ones(shape, "float16") for shape in ((m, k), (n, k), (m, n)))
    b = weights.T
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        gemm(a, b, out, unused_stream)  # which has no workspace yet
    extra, matrices = pool.total_bytes(), a.nbytes + b.nbytes + out.nbytes
    calls = [
        partial(gemm, a, b, out),
        partial(gemm, a, b, out, unused_stream),
        partial(gemm, *map(torch.from_dlpack, (a, b, out))),
        partial(gemm, a, b),
        partial(cupy.matmul, a, b, out=out),
    ]
    times = (f"{host_seconds(call) * 1e6:.1f}" for call in calls)
    return [f"{m}x{n}x{k}", *times, f"{extra / 2**20:.1f}", f"{extra / matrices:.2f}"]


if __name__ == "__main__":
    times = ("Host µs", "Other stream", "PyTorch", "No out", "cupy.matmul")
    numbers = (*times, "Extra MiB", "Over the matrices")
    streams = {shape: cupy.cuda.Stream() for shape in SHAPES}
    rows = [measure(*shape, stream) for shape, stream in streams.items()]
    print_table(("Shape", *numbers), rows, right=numbers)
