"""Real ranks of Open MPI and MPICH, as Debian ships them side by side."""

import ctypes.util
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rankpin.common import procfs
from tests.jobs.launch.ranks import MPI4PY_RANK, cpus_of, faults, run, said, verdict
from tests.tools.waiting import until

pytestmark = [
    pytest.mark.system,
    pytest.mark.needs("mpiexec.openmpi", "mpiexec.hydra", "mpicc.mpich", "module:mpi4py"),
]
OPEN_MPI = ("mpiexec.openmpi", "-n", "2", "--oversubscribe")
HYDRA = ("mpiexec.hydra", "-n", "2")


@pytest.fixture(params=["openmpi", "mpich"])
def launcher(request, monkeypatch, tmp_path):
    """The launcher of the MPI that mpi4py is made to load."""
    monkeypatch.setenv("MPI4PY_MPIABI", request.param)
    if request.param == "openmpi":
        return OPEN_MPI
    # Debian gives MPICH's library another name than mpi4py's wheel looks for.
    name = ctypes.util.find_library("mpich")
    (tmp_path / "libmpi.so.12").symlink_to(next(Path("/usr/lib").glob(f"*/{name}")))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    return HYDRA


@pytest.mark.parametrize("binding", ["none", "core"])
def test_ranks_read_the_plan_in_their_own_proc_entries(launcher, binding, crossed):
    done = run(*launcher, "--bind-to", binding, *crossed.exec, *MPI4PY_RANK)
    assert said(done) == crossed.mpi4py_ranks()


def test_run_picks_the_launcher_of_the_programs_mpi(launcher, crossed):
    done = run("rankpin", "run", "-n", 2, crossed.flag, *MPI4PY_RANK)
    assert said(done) == crossed.mpi4py_ranks()


def test_run_hands_on_the_callers_path_and_no_locale_of_pythons(launcher):
    kind = {OPEN_MPI: "openmpi", HYDRA: "hydra"}[launcher]
    unset = ("env", "-uLANG", "-uLC_ALL", "-uLC_CTYPE")
    show = ("sh", "-c", 'echo "$PATH,$LC_CTYPE"')
    done = run(*unset, "rankpin", "run", "-n", 1, f"--launcher={kind}", *show)
    assert done.stdout == f"{os.environ['PATH']},\n"


def test_bind_binds_a_rank_that_has_already_joined_mpi(launcher, crossed):
    call = f"import rankpin.mapper as m; m.bind(node=m.load_node({str(crossed.file)!r}))"
    assert said(run(*launcher, "--bind-to", "core", *MPI4PY_RANK, call)) == crossed.mpi4py_ranks()


def test_run_check_passes_an_unchanged_mpich_program(crossed, mpich_probe):
    done = run("rankpin", "run", "-n", 2, crossed.flag, "--check", "--json", mpich_probe, 1)
    ranks = verdict(done, 0)["ranks"]
    assert [tuple(rank["cpus"]) for rank in ranks] == crossed.cpus()
    assert all(sum(rank["pages_kib"]) > 8000 for rank in ranks)
    assert done.stderr.count('"world":2') == 2


def test_run_check_fails_a_program_that_rebinds_itself(crossed, probe):
    astray = ("taskset", "-c", crossed.cpus()[0][0], probe, 1)
    done = run("rankpin", "run", "-n", 2, crossed.flag, "--check", "--json", *astray)
    assert faults(verdict(done, 1)) == [(0, "overlap"), (1, "cpus"), (1, "overlap")]


def test_check_as_the_ranks_program_passes_one_world(launcher, crossed):
    checked = verdict(run(*launcher, *crossed.exec, "rankpin", "check", "--json", crossed.flag), 0)
    assert [tuple(rank["cpus"]) for rank in checked["ranks"]] == crossed.cpus()


def test_check_notices_separate_worlds(crossed, mpich_probe, monkeypatch):
    monkeypatch.setenv("MPI4PY_MPIABI", "openmpi")
    asked = run(*HYDRA, *crossed.exec, "rankpin", "check", "--json", crossed.flag)
    assert faults(verdict(asked, 1)) == [(0, "world"), (1, "world")]
    wrong = ("rankpin", "run", "-n", 2, "--launcher=openmpi", "--check", "--json")
    watched = run(*wrong, mpich_probe, 1)
    assert watched.stderr.count('"world":1') == 2
    assert faults(verdict(watched, 1)) == [(0, "world"), (1, "world")]


def test_ranks_that_cannot_agree_say_so(crossed):
    # Each keeps to the CPU of its own number, behind the launcher's back.
    cpus = " ".join(str(cpu) for [cpu] in crossed.cpus())
    wrapper = f'cpus=({cpus}); exec taskset -c ${{cpus[$PMI_RANK]}} "$@"'
    done = run(*HYDRA, "bash", "-c", wrapper, "-", *crossed.exec, "sleep", 2)
    assert done.returncode
    assert "cannot reach one plan; drop mpiexec's -bind-to" in done.stderr


def test_a_wrappers_choice_of_gpu_is_kept(crossed, probe):
    wrapper = 'export CUDA_VISIBLE_DEVICES=$((PMI_RANK * 2 + 1)); exec "$@"'
    ranks = said(run(*HYDRA, "sh", "-c", wrapper, "-", *crossed.exec, probe))
    assert (cpus_of(ranks), [rank["gpus"] for rank in ranks]) == (crossed.cpus(), ["1", "3"])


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
