import subprocess
import sys

import pytest

# NCCL refuses two ranks on one GPU unless it takes them for two hosts, which talk over loopback.
RANK = """
import os
from mpi4py import MPI
from rankpin.kernels.workloads import catalog, gpu
from rankpin.kernels.workloads.prepared import RankContext

world = MPI.COMM_WORLD
os.environ.update(NCCL_HOSTID=f"host{world.rank}", NCCL_SOCKET_IFNAME="lo")
gpu.select(world.rank)
prepared = catalog.prepare(RankContext(world, 1, 0.02), "nccl-allreduce", {"size": 4000})
assert prepared.sample() > 0
assert sum(world.allgather(prepared.metric.work)) == 4000  # the bus bytes of two ranks
"""


@pytest.mark.needs("gpu", "module:mpi4py")
def test_two_ranks_pass_the_check_of_their_sum():
    command = ["rankpin", "run", "-n", "2", "--", sys.executable, "-c", RANK]
    subprocess.run(command, check=True, timeout=120)
