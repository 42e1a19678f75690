"""`bind()`, each time in a process of its own."""

import sys

import pytest

from rankpin.common import procfs
from rankpin.common.errors import RankpinError
from rankpin.mapper import bind
from tests.jobs.ranks import run, said

pytestmark = pytest.mark.needs("linux")

PROGRAM = """
import json, os, sys, threading, numpy, threadpoolctl
from rankpin.mapper import bind, load_node
threading.Thread(target=threading.Event().wait, daemon=True).start()
rank = bind(local_rank=1, local_size=2, node=load_node(sys.argv[1]), memory="bind")
print(json.dumps({
    "rank": rank.rank,
    "again": bind(local_rank=1, local_size=2) == rank,
    "cpus": list({tuple(os.sched_getaffinity(int(t))) for t in os.listdir("/proc/self/task")}),
    "blas": threadpoolctl.threadpool_info()[0]["num_threads"],
    "policy": open("/proc/self/numa_maps").read().split()[1].partition(":")[0],
    "gpus": os.environ["CUDA_VISIBLE_DEVICES"],
}))
"""


def test_running_threads_and_loaded_libraries_follow(crossed):
    [seen] = said(run(sys.executable, "-c", PROGRAM, crossed.file))
    cpus = [list(crossed.cpus()[1])]
    assert (seen["again"], seen["cpus"], seen["blas"]) == (True, cpus, 1)
    assert (seen["policy"], seen["gpus"]) == ("bind", "2,3")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"local_rank": 2, "local_size": 2}, "0 <= local_rank < local_size"),
        ({"local_rank": 0}, "0 <= local_rank < local_size"),
        ({"core_per_rank": 2}, "did you mean 'cores_per_rank'"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(RankpinError, match=message):
        bind(**arguments)


def test_it_is_too_late_once_the_gpu_driver_has_started(crossed, monkeypatch):
    monkeypatch.setattr(procfs, "open_files", lambda _: {"/dev/nvidia-uvm"})
    with pytest.raises(RankpinError, match="all_gpus_visible=True"):
        bind(local_rank=0, local_size=2, node=crossed.node)


@pytest.mark.needs("gcc")
def test_it_is_too_late_once_openmp_has_pinned_the_interpreter():
    late = "import ctypes, rankpin.mapper as m; ctypes.CDLL('libgomp.so.1'); m.bind()"
    done = run(sys.executable, "-c", late, env={"OMP_PROC_BIND": "true"})
    assert "has pinned this process" in done.stderr
