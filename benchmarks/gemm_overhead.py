"""What a call costs besides the product: host time beside PyTorch's, and extra device memory.

Run from the checkout, on a GPU with PyTorch: python -m benchmarks.gemm_overhead
Kernels are compiled and loaded first, on other shapes than those that are timed.
"""

import itertools
import random
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cupy
import torch
from torch.nn.functional import scaled_dot_product_attention

from rankpin.cli.output import print_table
from rankpin.kernels import attention, gemm, pytorch

SHAPES = [
    (1024, 1024, 1024),
    (8192, 8192, 8192),
    (256, 256, 65536),  # split-K
    (4095, 4097, 4099),  # copied
    (255, 257, 20001),  # copied and split
]
_CALLS = 40  # few enough that the launch queue never fills
_SIDE, _CHANGES = 4096, 200


def tensor(*shape: int) -> torch.Tensor:
    return torch.zeros(shape, dtype=torch.bfloat16, device="cuda")


def first_call_seconds(functions: Sequence[Callable[..., object]], calls: Any) -> list[float]:
    """Each function's median, where none has seen these arguments before."""
    samples: list[list[float]] = [[] for _ in functions]
    for function, times in zip(functions, samples, strict=True):
        for number, arguments in enumerate(calls()):
            if number % _CALLS == 0:
                torch.cuda.synchronize()
            start = time.perf_counter()
            function(*arguments)
            times.append(time.perf_counter() - start)
    return [statistics.median(times) for times in samples]


@torch.no_grad()
def changing_calls() -> list[list[str]]:
    x, weights, out = tensor(2 * _SIDE, _SIDE), tensor(_SIDE, _SIDE).T, tensor(2 * _SIDE, _SIDE)
    q, k, v = tensor(8, 32, 1, 128), tensor(8, 8, 4096, 128), tensor(8, 8, 4096, 128)
    rows = iter(random.Random(0).sample(range(1, _SIDE), 8 * _CHANGES))
    starts, lengths = iter(range(2 * _SIDE)), iter(range(1600, 4096))

    def new_rows() -> list[Any]:
        return [(x[:m], weights, out[:m]) for m in itertools.islice(rows, _CHANGES)]

    def new_addresses() -> list[Any]:
        ahead = itertools.islice(starts, _CHANGES)
        return [(x[at : at + 512], weights, out[at : at + 512]) for at in ahead]

    def longer_caches() -> list[Any]:
        return [(q, k[:, :, :n], v[:, :, :n]) for n in itertools.islice(lengths, _CHANGES)]

    def concatenated_caches() -> list[Any]:
        def dense(cache: torch.Tensor, keys: int) -> torch.Tensor:
            return cache.flatten()[: 8 * 8 * keys * 128].view(8, 8, keys, 128)

        return [(q, dense(k, n), dense(v, n)) for n in itertools.islice(lengths, _CHANGES)]

    products = gemm, lambda a, b, _: pytorch.matmul(a, b), lambda a, b, c: torch.mm(a, b, out=c)
    decodes = attention, pytorch.attention, partial(scaled_dot_product_attention, enable_gqa=True)
    torch.backends.cuda.enable_cudnn_sdp(False)  # it would make a new plan for each length
    table = []
    for name, functions, calls in (
        ("GEMM, M never seen before", products, new_rows),
        ("GEMM, same shape, new address", products, new_addresses),
        ("Decode, one key more each step", decodes, longer_caches),
        ("Decode, from a concatenated cache", decodes, concatenated_caches),
    ):
        first_call_seconds(functions, calls)
        ours, operator, theirs = first_call_seconds(functions, calls)
        times = (f"{each * 1e6:.1f}" for each in (ours, operator, theirs))
        table.append([name, *times, f"{ours / theirs:.2f}"])
    return table


def repeated_call_seconds(call: Callable[[], object]) -> float:
    samples = []
    for _ in range(9):
        cupy.cuda.Device().synchronize()
        start = time.perf_counter()
        for _ in range(_CALLS):
            call()
        samples.append((time.perf_counter() - start) / _CALLS)
    return statistics.median(samples)


def repeated_calls(m: int, n: int, k: int, unused_stream: cupy.cuda.Stream) -> list[str]:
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
    times = (f"{repeated_call_seconds(call) * 1e6:.1f}" for call in calls)
    return [f"{m}x{n}x{k}", *times, f"{extra / 2**20:.1f}", f"{extra / matrices:.2f}"]


def main() -> None:
    numbers = ("Host µs", "As an operator", "PyTorch", "Ratio")
    print_table(("Call", *numbers), changing_calls(), right=numbers)
    print()
    times = ("Host µs", "Other stream", "On tensors", "No out", "cupy.matmul")
    numbers = (*times, "Extra MiB", "Over the matrices")
    streams = {shape: cupy.cuda.Stream() for shape in SHAPES}
    rows = [repeated_calls(*shape, stream) for shape, stream in streams.items()]
    print_table(("Repeated call", *numbers), rows, right=numbers)


if __name__ == "__main__":
    main()
