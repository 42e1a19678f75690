"""The GPU that a rank really opens, by the CUDA runtime's word."""

import os
import sys

import pytest

from rankpin.common import procfs
from tests.jobs.ranks import faults, run, said, verdict

pytestmark = [pytest.mark.system, pytest.mark.needs("gpu", "mpiexec")]

OPEN = """
import json, os, time, cupy
cupy.cuda.alloc(1 << 20)
plan = json.loads(os.environ["RANKPIN_PLAN"])
opened, planned = cupy.cuda.Device().pci_bus_id.lower(), plan["gpus"][0]["pci"]
print(json.dumps({"rank": plan["rank"], "opened": opened, "planned": planned}), flush=True)
time.sleep(0.5)
"""
TWO_RANKS = ("rankpin", "run", "-n", 2)


def test_each_rank_opens_the_gpu_at_its_planned_address():
    ranks = said(run(*TWO_RANKS, sys.executable, "-c", OPEN))
    assert [rank["rank"] for rank in ranks] == [0, 1]
    assert all(rank["opened"] == rank["planned"] for rank in ranks)


def test_bind_chooses_the_gpu_of_a_running_program():
    [rank] = said(run(sys.executable, "-c", f"from rankpin.mapper import bind; bind(){OPEN}"))
    assert rank["opened"] == rank["planned"]


def test_check_asks_the_driver_about_an_unchanged_program():
    done = run(*TWO_RANKS, "--check", "--json", "--memory=none", sys.executable, "-c", OPEN)
    for rank in verdict(done, 0)["ranks"]:
        assert rank["gpu_source"] == "driver"
        assert [g["pci"] for g in rank["gpus"]] == [g["pci"] for g in rank["planned"]["gpus"]]


def test_check_fails_a_rank_whose_gpu_was_hidden():
    hidden = ("env", "CUDA_VISIBLE_DEVICES=", "rankpin", "check", "--json")
    checked = verdict(run("rankpin", "exec", "--memory=none", *hidden), 1)
    assert (faults(checked), checked["ranks"][0]["gpus"]) == ([(0, "gpus")], [])


MPS_CLIENT = """
import json, os, subprocess, cupy
assert cupy.arange(4).sum() == 6
def ask(question):
    # The daemon may refuse a question while it answers another.
    in_turn = "flock", os.environ["CUDA_MPS_PIPE_DIRECTORY"] + "/ask", "nvidia-cuda-mps-control"
    return subprocess.run(in_turn, input=question, text=True, stdout=-1).stdout.split()
[server] = ask("get_server_list")
seen = {"rank": json.loads(os.environ["RANKPIN_PLAN"])["rank"], "server": int(server)}
seen["is_client"] = str(os.getpid()) in ask(f"get_client_list {server}")
print(json.dumps(seen | {"folder": os.environ["CUDA_MPS_PIPE_DIRECTORY"]}), flush=True)
"""


@pytest.mark.needs("nvidia-cuda-mps-control", "flock")
def test_ranks_on_one_gpu_are_clients_of_an_mps_server_that_ends_with_them():
    ranks = said(run(*TWO_RANKS, "--gpus=0", "--mps", sys.executable, "-c", MPS_CLIENT))
    assert [rank["is_client"] for rank in ranks] == [True, True]
    for rank in ranks:
        assert not procfs.is_running(rank["server"])
        assert not os.path.exists(rank["folder"])
