"""The command that `rankpin run` words for each launcher, here a stand-in that knows its banner."""

import os
import signal
import sys

import pytest

from rankpin.jobs.launchers import srun
from rankpin.jobs.launchers.mpi import mpi_of_libraries

BANNERS = {
    "openmpi": "mpiexec (OpenRTE) 4.1.4",
    "hydra": "Intel(R) MPI Library for Linux* OS, Version 2021.16",
    "pals": "mpiexec version 1.4.0 revision 1c2d3e",
}


@pytest.fixture
def install(tmp_path, monkeypatch):
    def program(name, banner=""):
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{banner}'\n")
        (tmp_path / name).chmod(0o755)

    for name in [name for name in os.environ if name.startswith(("SLURM_", "FLUX_", "PBS_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "prefix", "/usr")  # so that no launcher beside Python is found
    srun.mpi_plugins.cache_clear()
    return program


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        ("openmpi", "-n 2 --map-by ppr:2:node:oversubscribe --bind-to none"),
        ("hydra", "-n 2 -ppn 2"),
        ("pals", "-n 2 --ppn 2 --cpu-bind none"),
    ],
)
def test_each_mpiexec_is_told_by_its_banner_and_binds_nothing(rankpin, install, kind, flags):
    install("mpiexec", BANNERS[kind])
    line = rankpin("run", "--dry-run", "-n", 2, "-c", 3, "app", "a b", "-n").stdout
    assert f"mpiexec {flags} " in line
    assert line.endswith(" exec --cores-per-rank 3 -- app 'a b' -n\n")
    assert ("I_MPI_PIN=off" in line) == (kind == "hydra")


def test_inside_a_job_srun_takes_all_of_it_whatever_was_inherited(rankpin, install, monkeypatch):
    install("mpiexec", BANNERS["openmpi"])
    install("srun")
    for name in ("SLURM_JOB_ID", "SLURM_CPUS_PER_TASK", "SLURM_CPU_BIND"):
        monkeypatch.setenv(name, "1")
    line = rankpin("run", "--dry-run", "-n", 6, "--ranks-per-node", 3, "app").stdout
    words = (
        "--nodes=2 --ntasks=6 --ntasks-per-node=3 --whole -uSLURM_CPUS_PER_TASK -uSLURM_CPU_BIND"
    )
    assert set(words.split()) <= set(line.split())


@pytest.mark.parametrize(("flags", "warned"), [("-n 2", True), ("-N 1", False), ("-N 3", False)])
def test_leaving_a_jobs_nodes_idle_by_default_is_said(rankpin, install, monkeypatch, flags, warned):
    install("srun")
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setenv("SLURM_JOB_NUM_NODES", "3")
    said = rankpin("run", "--dry-run", *flags.split(), "app").stderr
    assert ("using 1 of this job's 3 nodes; -N 3" in said) == warned


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-n 2 --launcher srun /bin/true", "srun is not on PATH"),
        ("-n 2 --launcher sron /bin/true", "did you mean 'srun'"),
        ("-n 2 no-such-program", "not on PATH"),
        ("-n 2 -N 2 /bin/true", "2 nodes were asked for"),
        ("-n 2 -N 3 /bin/true", "too few for 3 nodes"),
        ("-n 4 -N 1 --ranks-per-node 2 /bin/true", "give -n 2 or -N 2"),
        ("-n 2 -c 9999 /bin/true", "9999"),
        ("-n 2 --json /bin/true", "add --check"),
    ],
)
def test_what_cannot_work_is_refused_before_any_rank_starts(rankpin, install, arguments, message):
    install("mpiexec", BANNERS["hydra"])
    done = rankpin("run", *arguments.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_a_terminated_run_never_reports_success(rankpin, install, tmp_path):
    # Prints its banner, or else has rankpin terminated and takes that as Hydra may.
    lenient = "trap 'exit 0' TERM; while :; do kill $PPID; /bin/sleep 0.05; done"
    install("mpiexec")
    (tmp_path / "mpiexec").write_text(
        f'#!/bin/sh\n[ "$1" = -n ] || exec /bin/echo HYDRA\n{lenient}'
    )
    previous = signal.signal(signal.SIGTERM, lambda *_: None)  # until rankpin's own is in place
    try:
        assert rankpin("run", "-n", 1, "/bin/true").returncode == 128 + signal.SIGTERM
    finally:
        signal.signal(signal.SIGTERM, previous)


@pytest.mark.usefixtures("install")
def test_with_no_launcher_the_fix_is_named(rankpin):
    done = rankpin("run", "-n", 2, "/bin/true")
    assert done.returncode == 2
    assert "pip install mpich" in done.stderr


@pytest.mark.parametrize(
    ("library", "family"),
    [
        ("libmpi.so.40", "Open MPI"),
        ("libmpi_mpifh.so.40", "Open MPI"),
        ("libmpi.so.12", "MPICH"),
        ("libmpich.so.12", "MPICH"),
        ("libmpi_gnu_123.so.12", "Cray MPICH"),
    ],
)
def test_an_mpi_is_known_by_its_library(library, family):
    assert mpi_of_libraries(["libc.so.6", library]).name == family


def test_open_mpi_5s_host_file_counts_and_only_the_nodes_asked_for_are_used(
    rankpin, install, monkeypatch, tmp_path
):
    install("mpiexec", BANNERS["openmpi"])
    (tmp_path / "hosts").write_text("# ours\r\na slots=4\r\nb\r\na\r\nc\r\nd\r\n")
    monkeypatch.setenv("PRTE_MCA_prte_default_hostfile", str(tmp_path / "hosts"))
    assert " --host a,b,c " in rankpin("run", "--dry-run", "-N", 3, "-n", 4, "app").stdout
