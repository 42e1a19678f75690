"""The daemon's life, with a stand-in that notes what it is asked. test_on_gpu has the real one."""

import os

import pytest

from tests.jobs.ranks import HOLD, as_rank, environment, install, plan_of, run
from tests.tools.waiting import until

pytestmark = pytest.mark.needs("linux")

CONTROL = """#!/bin/sh
echo "${1:-$(cat)} $CUDA_VISIBLE_DEVICES $(nproc) $CUDA_MPS_PIPE_DIRECTORY" >> "$0.log"
"""


@pytest.fixture
def control(tmp_path):
    return install(tmp_path, "nvidia-cuda-mps-control", CONTROL)


@pytest.fixture
def asked(tmp_path):
    log = tmp_path / "nvidia-cuda-mps-control.log"
    return lambda: [line.split() for line in log.read_text().splitlines()] if log.exists() else []


def test_one_daemon_serves_the_ranks_until_the_last_is_gone(crossed, start, control, asked):
    rank = ("rankpin", "exec", crossed.flag, "--gpus=2", "--mps", *HOLD)
    first, second = (start(*rank, env=control | as_rank(index)) for index in range(2))
    assert [plan_of(each)["env"]["CUDA_VISIBLE_DEVICES"] for each in (first, second)] == ["0"] * 2
    first.communicate("")
    [(request, devices, cpus, folder)] = asked()
    assert (request, devices, int(cpus)) == ("-d", "2", len(os.sched_getaffinity(0)))
    assert os.stat(folder).st_mode & 0o077 == 0
    second.kill()
    until(lambda: not os.path.exists(folder))
    assert [line[0] for line in asked()] == ["-d", "quit"]


@pytest.mark.system
@pytest.mark.needs("mpiexec.hydra")
def test_run_returns_only_after_the_daemon_was_told_to_quit(crossed, control, asked):
    job = ("rankpin", "run", "--launcher=hydra", "-n2", crossed.flag, "--gpus=2", "--mps")
    done = run(*job, "sh", "-c", "echo $CUDA_MPS_PIPE_DIRECTORY", env=control)
    assert (asked()[-1][0], set(done.stdout.split())) == ("quit", {asked()[-1][-1]})
    assert not os.path.exists(asked()[-1][-1])


def test_no_daemon_starts_for_unshared_gpus_or_beside_the_sites_own(crossed, control, asked):
    rank = ("rankpin", "exec", crossed.flag, "--mps")
    assert "CUDA_MPS_PIPE_DIRECTORY" not in environment(run(*rank, "env", "-0", env=control))
    sites = control | as_rank(0) | {"CUDA_MPS_PIPE_DIRECTORY": "/run/mps"}
    seen = environment(run(*rank, "--gpus=2", "env", "-0", env=sites))
    assert (seen["CUDA_MPS_PIPE_DIRECTORY"], seen["CUDA_VISIBLE_DEVICES"]) == ("/run/mps", "2")
    assert asked() == []


def test_a_daemon_that_does_not_start_stops_the_rank(crossed, tmp_path):
    broken = install(tmp_path, "nvidia-cuda-mps-control", "#!/bin/sh\necho no driver >&2; exit 1")
    done = run(
        "rankpin", "exec", crossed.flag, "--gpus=2", "--mps", "true", env=broken | as_rank(0)
    )
    assert done.returncode == 2
    assert "did not start (no driver)" in done.stderr
