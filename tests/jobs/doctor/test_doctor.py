import errno
import json
import os

import pytest

from rankpin.jobs.doctor import binding, hardware, launching
from rankpin.mapper.binding import mempolicy


@pytest.mark.needs("linux")
def test_a_bare_machine_is_described_and_left_as_it_was(rankpin, monkeypatch):
    monkeypatch.setenv("PATH", "/none")
    before = os.sched_getaffinity(0)
    done = rankpin("doctor", "--json")
    report = json.loads(done.stdout)
    status = {check["subject"]: check["status"] for check in report["checks"]}
    assert (status["Node"], status["CPU binding"], status["Slurm"]) == ("ok", "ok", "absent")
    assert {"hwloc", "Memory policy", "MPI", "Launcher", "CUDA driver"} <= status.keys()
    assert all(c["fix"] for c in report["checks"] if c["status"] in ("warning", "problem"))
    assert done.returncode == ("problem" in status.values())
    assert os.sched_getaffinity(0) == before


@pytest.mark.needs("linux")
def test_denied_binding_comes_with_its_fix(monkeypatch):
    def deny(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "sched_setaffinity", deny)
    monkeypatch.setattr(mempolicy, "set_policy", deny)
    cpus, memory, *_ = binding.examine()
    assert (cpus.status, memory.status) == ("problem", "warning")
    assert "seccomp" in cpus.fix
    assert "SYS_NICE" in memory.fix


@pytest.mark.needs("linux")
@pytest.mark.parametrize(("quota", "status"), [(0.5, "warning"), (1e6, "ok")])
def test_a_cpu_quota_is_reported(monkeypatch, quota, status):
    monkeypatch.setattr(binding, "cpu_quota", lambda: (quota, "/sys/fs/cgroup/pod"))
    [found] = [each for each in binding.examine() if each.subject == "CPU quota"]
    assert found.status == status
    assert "/sys/fs/cgroup/pod" in found.detail


def test_an_mpi4py_that_cannot_load_is_a_problem(monkeypatch):
    monkeypatch.setattr(launching, "installed", lambda _: "4.1")
    monkeypatch.setattr(launching, "mpi4py_banner", lambda: "")
    found = next(launching.examine_mpi())
    assert found.status == "problem"
    assert "pip install mpich" in found.fix


@pytest.mark.parametrize(
    ("cupys", "driver", "status", "fix"),
    [
        (["cupy-cuda12x"], 13, "ok", ""),
        (["cupy-cuda13x"], 12, "problem", "rankpin[cuda12]"),
        (["cupy-cuda12x", "cupy-cuda13x"], 13, "problem", "pip uninstall"),
        ([], 13, "warning", "rankpin[cuda13]"),
    ],
)
def test_cupy_must_fit_the_driver(monkeypatch, cupys, driver, status, fix):
    versions = dict.fromkeys([*cupys, "cuda-bindings", "ml-dtypes", "nvidia-ml-py"], "1.0")
    monkeypatch.setattr(hardware, "installed", versions.get)
    found = hardware.cuda_packages(driver)
    assert found.status == status
    assert fix in found.fix
