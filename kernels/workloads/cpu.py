"""Workloads on a rank's own cores and memory."""

import functools
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

from rankpin.kernels.dtypes import DTYPES
from rankpin.kernels.fused_attention.blocked import blocked_attention
from rankpin.kernels.fused_attention.shape import Shape
from rankpin.kernels.workloads.checks import check_attention, check_product, fill, require
from rankpin.kernels.workloads.exercise import Exercise, Team
from rankpin.kernels.workloads.metric import Ceilings, Metric

_CEILING_SIDE = 1280  # of one thread's GEMM, where BLAS has all but reached its peak
_CEILING_BYTES = 64 << 20  # for each thread, of at least three: past their share of the cache


def gemm(team: Team, m: int, n: int, k: int, dtype: str) -> Exercise:
    metric = Metric.of_gemm(m, n, k, DTYPES[dtype].size)
    team.require_memory(metric.bytes)
    a, b = fill(_empty((m, k), dtype), seed=1), fill(_empty((k, n), dtype), seed=2)
    c = _poisoned((m, n), dtype)
    call = functools.partial(np.matmul, a, b, out=c)
    call()
    check_product(a, b, c, dtype)
    ceilings = functools.partial(_ceilings, team, dtype)
    return Exercise(metric, blas(), team.timed(call), ceilings)


def attention(team: Team, shape: Shape, dtype: str) -> Exercise:
    metric = Metric.of_flops(shape.flops, shape.elements * DTYPES[dtype].size)
    team.require_memory(metric.bytes)
    sizes = (shape.q_shape, shape.kv_shape, shape.kv_shape)
    q, k, v = (fill(_empty(size, dtype), seed) for seed, size in enumerate(sizes))
    out = _poisoned(shape.q_shape, dtype)
    call = functools.partial(blocked_attention, q, k, v, shape.causal, out)
    call()
    check_attention(q, k, v, out, shape.causal, dtype)
    ceilings = functools.partial(_ceilings, team, dtype)
    return Exercise(metric, f"NumPy on {blas()}", team.timed(call), ceilings)


def bandwidth(team: Team, size: int) -> Exercise:
    """STREAM's add over `size` bytes in all. Each thread first touches the part that it streams."""
    team.require_memory(size)
    length = max(1, size // (3 * 8 * team.threads))
    threads = [ThreadPoolExecutor(1) for _ in range(team.threads)]
    parts = [part.result() for part in [thread.submit(_streams, length) for thread in threads]]

    def run(calls: int) -> None:
        pairs = zip(threads, parts, strict=True)
        for done in [thread.submit(_add, calls, *part) for thread, part in pairs]:
            done.result()

    run(1)
    require(all((total == 3).all() for _, _, total in parts), "the streamed sum")
    moved = 3 * 8 * length * team.threads
    metric = Metric("B/s", True, work=moved, bytes=moved)
    return Exercise(metric, f"NumPy add, {_count(team.threads)}", team.timed_in_bulk(run))


def blas() -> str:
    """The library behind NumPy's products, with the threads that it really uses."""
    for pool in threadpool_info():
        if pool["user_api"] == "blas":
            name = {"openblas": "OpenBLAS"}.get(pool["internal_api"], pool["internal_api"].upper())
            return f"{name} {pool['version']}, {_count(pool['num_threads'])}"
    return "NumPy's own BLAS (fallback: threads not controlled)"


@functools.cache
def _ceilings(team: Team, dtype: str) -> Ceilings:
    side = 64 * round(_CEILING_SIDE * math.cbrt(team.threads) / 64)
    flops = team.best(gemm(team, side, side, side, dtype))
    size = min(_CEILING_BYTES * max(3, team.threads), (team.memory or math.inf) / 2)
    return Ceilings(flops, team.best(bandwidth(team, int(size))))


def _empty(shape: tuple[int, ...], dtype: str) -> Any:
    return np.empty(shape, DTYPES[dtype].numpy)


def _poisoned(shape: tuple[int, ...], dtype: str) -> Any:
    return np.full(shape, np.nan, DTYPES[dtype].numpy)


def _streams(length: int) -> tuple[Any, Any, Any]:
    return np.full(length, 1.0), np.full(length, 2.0), np.full(length, np.nan)


def _add(calls: int, a: Any, b: Any, total: Any) -> None:
    for _ in range(calls):
        np.add(a, b, out=total)


def _count(threads: int) -> str:
    return f"{threads} thread{'s' * (threads > 1)}"
