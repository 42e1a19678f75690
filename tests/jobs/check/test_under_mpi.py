"""Real ranks of Open MPI and MPICH, as Debian ships them side by side."""

from tests.jobs.ranks import (
    HYDRA,
    faults,
    on_mpi,
    run,
    verdict,
)

pytestmark = on_mpi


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
