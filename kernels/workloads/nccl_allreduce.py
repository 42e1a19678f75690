"""NCCL's allreduce over the ranks' GPUs. The figure is nccl-tests' bus bandwidth."""

import importlib
from typing import Any

import numpy as np

from rankpin.common.errors import RankpinError
from rankpin.kernels.bench.timing import timing_stream
from rankpin.kernels.runtime.packages import cupy
from rankpin.kernels.workloads.checks import require
from rankpin.kernels.workloads.kind import GPU_ONLY, WorkloadKind, size_key
from rankpin.kernels.workloads.metric import Metric
from rankpin.kernels.workloads.prepared import PreparedWorkload, RankContext

_PERIOD = 251  # of the small integers that are summed, whose sum is exact


def prepare(context: RankContext, size: int) -> PreparedWorkload:
    nccl, world, stream = _nccl(), context.world, timing_stream()
    name = world.bcast(nccl.get_unique_id() if world.rank == 0 else None)
    communicator = nccl.NcclCommunicator(world.size, name, world.rank)
    count = -(-size // 4)
    with stream:
        base = (cupy.arange(count) % _PERIOD).astype(np.float32)
        mine, total = base + world.rank, cupy.full(count, np.nan, np.float32)

        def call() -> None:
            buffers = mine.data.ptr, total.data.ptr
            communicator.allReduce(*buffers, count, nccl.NCCL_FLOAT32, nccl.NCCL_SUM, stream.ptr)

        call()
        expected = base * world.size + sum(range(world.size))
        require(cupy.array_equal(total, expected), "NCCL's allreduce")
    # Rates add up over ranks, so each has an equal share of the bus bandwidth.
    bus_bytes = mine.nbytes * 2 * (world.size - 1) / world.size
    metric = Metric("B/s", True, bus_bytes / world.size, link_bytes=mine.nbytes)
    version = nccl.get_version()
    implementation = f"NCCL {version // 10000}.{version // 100 % 100}.{version % 100}"
    return PreparedWorkload(metric, implementation, context.timed(call, stream.synchronize))


def _nccl() -> Any:
    nccl = importlib.import_module("cupy.cuda.nccl")
    if not nccl.available:
        raise RankpinError("CuPy finds no NCCL; load its module, or install NVIDIA's nccl wheel")
    return nccl


_KEYS = {"device": GPU_ONLY, "size": size_key(1 << 30)}
KIND = WorkloadKind(prepare, _KEYS, needs_gpu=True, least_ranks=2)
