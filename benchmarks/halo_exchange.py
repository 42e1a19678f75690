"""Time a halo exchange in the launcher's order and in the order from its recorded traffic.

    python benchmarks/halo_exchange.py        # as root

Two emulated Slurm nodes, each a network namespace, are joined by a link of 200 Mbit/s. Their four
ranks form a 2 × 2 grid, and exchange 1 MiB along its slow axis and 16 KiB along its fast one. This
shows the mechanism, and predicts no gain on a real network.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[1] / "tests/tools"
RANKPIN = [sys.executable, "-m", "rankpin.cli"]
SIZES = (1 << 20, 16 << 10)
STEPS = 20


def exchange():
    from mpi4py import MPI

    grid = MPI.COMM_WORLD.Create_cart([2, 2], reorder=False)
    seconds = []
    for _ in range(STEPS):
        grid.Barrier()
        start = MPI.Wtime()
        for axis, size in enumerate(SIZES):
            peer = max(grid.Shift(axis, 1))  # the other one is MPI_PROC_NULL
            grid.Sendrecv(bytes(size), peer, recvbuf=bytearray(size), source=peer)
        seconds.append(grid.allreduce(MPI.Wtime() - start, MPI.MAX))
    if grid.rank == 0:
        print(statistics.median(seconds))


def step_seconds(*flags):
    argv = [*RANKPIN, "run", "-N", "2", "-n", "4", *flags, "--", sys.executable, __file__, "rank"]
    return float(subprocess.check_output(argv))


def compare():
    subprocess.run([TOOLS / "shape-link.sh", "200mbit", "n1", "n2"], check=True)
    with tempfile.TemporaryDirectory() as folder:
        traffic, order = Path(folder, "halo.mtx"), Path(folder, "order.json")
        step_seconds("--record-traffic", traffic)
        argv = [*RANKPIN, "order", "--traffic", traffic, "-N", "2", "--json"]
        order.write_bytes(subprocess.check_output(argv))
        for _ in range(3):
            before, after = step_seconds(), step_seconds("--rank-order", order)
            print(f"A step takes {before * 1e3:.1f} ms, and reordered {after * 1e3:.1f} ms")


if __name__ == "__main__":
    if sys.argv[1:]:
        {"rank": exchange, "job": compare}[sys.argv[1]]()
    else:
        job = ["salloc", "--quiet", "--exclusive", "--nodes=2", sys.executable, __file__, "job"]
        settings = {"NETWORK": "1", "MPI4PY_MPIABI": "openmpi", "OMPI_MCA_mpi_yield_when_idle": "1"}
        sys.exit(subprocess.call([TOOLS / "with-slurm.sh", *job], env=os.environ | settings))
