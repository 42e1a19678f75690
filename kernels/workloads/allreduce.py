"""MPI's allreduce, on host memory."""

import numpy as np

from rankpin.kernels.workloads.checks import fill, require
from rankpin.kernels.workloads.kind import WorkloadKind, size_key
from rankpin.kernels.workloads.metric import Metric
from rankpin.kernels.workloads.prepared import PreparedWorkload, RankContext


def prepare(context: RankContext, size: int) -> PreparedWorkload:
    """The sum over all ranks of `size` bytes of fp64, rounded up to whole elements."""
    context.require_memory(4 * size)
    world = context.world
    base = fill(np.empty(max(1, -(-size // 8))), seed=0)
    mine, total = base * (world.rank + 1), np.full_like(base, np.nan)
    world.Allreduce(mine, total)
    require(np.allclose(total, base * world.size * (world.size + 1) / 2), "the allreduce")
    sample = context.timed(lambda: world.Allreduce(mine, total))
    return PreparedWorkload(Metric("s", False, link_bytes=mine.nbytes), "mpi4py", sample)


KIND = WorkloadKind(prepare, {"size": size_key(8)}, least_ranks=2)
