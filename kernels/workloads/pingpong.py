"""MPI messages between pairs of ranks, from host memory."""

import numpy as np

from rankpin.kernels.workloads.checks import require
from rankpin.kernels.workloads.kind import WorkloadKind, size_key
from rankpin.kernels.workloads.metric import Metric
from rankpin.kernels.workloads.prepared import PreparedWorkload, RankContext


def prepare(context: RankContext, size: int) -> PreparedWorkload:
    """One-way time. Rank i pairs with rank i + half, so pairs cross nodes wherever they can."""
    context.require_memory(2 * size)
    world = context.world
    rank, half = world.rank, world.size // 2
    idle = rank == 2 * half
    message = np.random.default_rng(rank).integers(256, size=size, dtype=np.uint8)
    echo = ~message

    def run(calls: int) -> None:
        if rank < half:
            for _ in range(calls):
                world.Send(message, rank + half)
                world.Recv(echo, rank + half)
        elif not idle:
            for _ in range(calls):
                world.Recv(echo, rank - half)
                world.Send(echo, rank - half)

    run(1)
    require(rank >= half or np.array_equal(echo, message), "the ping-pong")
    round_trip = context.timed_loop(run)
    metric = Metric("s", False, link_bytes=size)
    return PreparedWorkload(metric, "mpi4py", lambda: round_trip() / 2, idle=idle)


KIND = WorkloadKind(prepare, {"size": size_key(8)}, least_ranks=2)
