"""Workloads between ranks, on buffers in host memory. Their figure is a time."""

import numpy as np

from rankpin.kernels.workloads.checks import fill, require
from rankpin.kernels.workloads.exercise import Exercise, Team
from rankpin.kernels.workloads.metric import Metric

_IMPLEMENTATION = "mpi4py"


def pingpong(team: Team, size: int) -> Exercise:
    """One-way time. Rank i pairs with rank i + half, so pairs cross nodes wherever they can."""
    team.require_memory(2 * size)
    world = team.world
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
    round_trip = team.timed_in_bulk(run)
    metric = Metric("s", False, link_bytes=size)
    return Exercise(metric, _IMPLEMENTATION, lambda: round_trip() / 2, idle=idle)


def allreduce(team: Team, size: int) -> Exercise:
    """The sum over all ranks of `size` bytes of fp64, rounded up to whole elements."""
    team.require_memory(4 * size)
    world = team.world
    base = fill(np.empty(max(1, -(-size // 8))), seed=0)
    mine, total = base * (world.rank + 1), np.full_like(base, np.nan)
    world.Allreduce(mine, total)
    require(np.allclose(total, base * world.size * (world.size + 1) / 2), "the allreduce")
    sample = team.timed(lambda: world.Allreduce(mine, total))
    return Exercise(Metric("s", False, link_bytes=mine.nbytes), _IMPLEMENTATION, sample)
