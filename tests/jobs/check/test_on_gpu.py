"""What NVML says of a rank that really computes."""

import sys

import pytest

from tests.jobs.ranks import run, verdict

pytestmark = [pytest.mark.system, pytest.mark.needs("gpu", "module:pynvml")]

MULTIPLY = """
import sys, time, cupy
held, a = cupy.empty(1 << 30, "u1"), cupy.empty((4096, 4096), "f4")
(a @ a).get()
print("started", flush=True)
end = time.monotonic() + float(sys.argv[1])
while time.monotonic() < end:
    a @ a
    cupy.cuda.Device().synchronize()
"""


def assert_busy(rank):
    [use] = rank["gpu_use"]
    assert use["pci"] == rank["gpus"][0]["pci"]
    assert use["has_context"]
    assert use["utilization"] > 0.3
    assert 1 << 30 < use["memory_bytes"] < 4 << 30


def test_a_watch_shows_the_use_and_memory_of_a_ranks_gpu(rankpin, start):
    pid = start(sys.executable, "-c", MULTIPLY, 60)
    checked = verdict(rankpin("check", "--json", "--pid", pid, "--watch", "2s"), 0)
    assert_busy(checked["ranks"][0])


@pytest.mark.needs("mpiexec")
def test_run_check_keeps_the_sample_in_which_the_gpu_worked():
    command = ("rankpin", "run", "-n", 1, "--gpus-per-rank=1", "--check", "--json", "--memory=none")
    assert_busy(verdict(run(*command, sys.executable, "-c", MULTIPLY, 5), 0)["ranks"][0])
