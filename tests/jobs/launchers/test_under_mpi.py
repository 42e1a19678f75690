"""Real ranks of Open MPI and MPICH, as Debian ships them side by side."""

import os
import re
import signal
import subprocess
import sys

import pytest

from rankpin.common import procfs
from tests.jobs.ranks import (
    HYDRA,
    MPI4PY_RANK,
    OPEN_MPI,
    install,
    on_mpi,
    run,
    said,
)
from tests.tools.waiting import until

pytestmark = on_mpi


def test_run_picks_the_launcher_of_the_programs_mpi(launcher, crossed):
    done = run("rankpin", "run", "-n", 2, crossed.flag, *MPI4PY_RANK)
    assert said(done) == crossed.mpi4py_ranks()


def test_run_hands_on_the_callers_path_and_no_locale_of_pythons(launcher):
    kind = {OPEN_MPI: "openmpi", HYDRA: "hydra"}[launcher]
    unset = ("env", "-uLANG", "-uLC_ALL", "-uLC_CTYPE")
    show = ("sh", "-c", 'echo "$PATH,$LC_CTYPE"')
    done = run(*unset, "rankpin", "run", "-n", 1, f"--launcher={kind}", *show)
    assert done.stdout == f"{os.environ['PATH']},\n"


DETACH = """
from subprocess import DEVNULL, Popen
print(Popen(["sleep", "60"], stdout=DEVNULL, stderr=DEVNULL, start_new_session=True).pid)
"""


def ranks_that_leave_children(kind, folder, then):
    """Each starts a process in a session of its own, and notes both their ids in `folder`."""
    script = f'touch "$0/$$" "$0/$("$1" -c "$2")"; {then}'
    rank = ("sh", "-c", script, folder, sys.executable, DETACH)
    return ["rankpin", "run", "-n", "2", f"--launcher={kind}", *rank]


def still_running(folder):
    return [file.name for file in folder.iterdir() if procfs.is_running(int(file.name))]


@pytest.mark.parametrize("kind", ["openmpi", "hydra"])
def test_a_failed_rank_gives_its_status_and_leaves_no_process(kind, tmp_path):
    assert run(*ranks_that_leave_children(kind, tmp_path, "exit 3")).returncode == 3
    assert list(tmp_path.iterdir())
    assert still_running(tmp_path) == []


@pytest.mark.parametrize("kind", ["openmpi", "hydra"])
def test_a_terminated_run_fails_and_leaves_no_process(kind, tmp_path):
    argv = ranks_that_leave_children(kind, tmp_path, "exec sleep 60")
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL) as running:
        until(lambda: len(list(tmp_path.iterdir())) == 4 or running.poll() is not None)
        running.send_signal(signal.SIGTERM)
    assert running.returncode
    assert len(list(tmp_path.iterdir())) == 4
    assert still_running(tmp_path) == []


def test_a_process_that_drops_its_environment_is_ended_too():
    script = "env -i sleep 60 >/dev/null 2>&1 </dev/null & echo $!; sleep 0.3"
    done = run("rankpin", "run", "-n", 1, "--launcher=openmpi", "sh", "-c", script)
    assert not procfs.is_running(int(done.stdout))


@pytest.mark.parametrize("kind", ["openmpi", "hydra"])
def test_a_colon_is_the_programs_argument(kind):
    assert (
        run("rankpin", "run", "-n", 1, f"--launcher={kind}", "echo", "a", ":", "b").stdout
        == "a : b\n"
    )


def test_open_mpi_behind_another_mpiexec_leaves_path_alone(tmp_path):
    for name in ("mpiexec", "mpirun"):
        first = install(tmp_path, name, "#!/bin/sh\necho HYDRA")
    done = run("rankpin", "run", "-n", 1, "--launcher=openmpi", "printenv", "PATH", env=first)
    assert done.stdout == f"{first['PATH']}\n"


def test_hydra_spreads_ranks_as_srun_does():
    hosts = ",".join(f"127.0.0.{number}" for number in range(2, 7))
    flags = [
        f"--launcher-arg={word}"
        for word in ("-launcher", "fork", "-localhost", "127.0.0.1", "-hosts", hosts)
    ]
    show = ("sh", "-c", "echo $PMI_RANK $MPIR_CVAR_CH3_INTERFACE_HOSTNAME")
    done = run("rankpin", "run", "-N", 4, "-n", 5, "--launcher=hydra", *flags, *show)
    assert [line[-1] for line in sorted(done.stdout.splitlines())] == list("22345")


def test_open_mpi_spreads_ranks_as_srun_does():
    simulated = "--mca ras simulator --mca ras_simulator_num_nodes 4 --display-map"
    flags = [f"--launcher-arg={word}" for word in simulated.split()]
    done = run("rankpin", "run", "-N", 4, "-n", 5, "--launcher=openmpi", *flags, "true")
    assert re.findall(r"Num procs: (\d+)", done.stdout) == list("2111")
    assert re.findall(r"Process rank: (\d+)", done.stdout) == list("01234")
