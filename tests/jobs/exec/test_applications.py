"""Debian's GROMACS and LAMMPS run under `rankpin exec` as they do alone."""

import re

import pytest

from tests.jobs.ranks import OPEN_MPI, SYSTEM_MPI, run

pytestmark = pytest.mark.system

TWO_ATOMS = {
    "conf.gro": "two atoms\n2\n"
    "    1AR      AR    1   0.500   0.500   0.500\n"
    "    2AR      AR    2   1.000   1.000   1.000\n 3.0 3.0 3.0\n",
    "topol.top": "[ defaults ]\n1 2\n[ atomtypes ]\nAR 40 0 A 0.34 1.0\n[ moleculetype ]\nAR 1\n"
    "[ atoms ]\n1 AR 1 AR AR 1 0 40\n[ system ]\nAr\n[ molecules ]\nAR 2\n",
    "grompp.mdp": "nsteps = 10\n",
}
MELT = """
lattice fcc 0.84
region box block 0 4 0 4 0 4
create_box 1 box
create_atoms 1 box
mass 1 1.0
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0
fix 1 all nve
run 5
"""
EXEC = ("rankpin", "exec", "--strict", "--")


@pytest.fixture(scope="module")
def argon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("argon")
    for name, text in TWO_ATOMS.items():
        (folder / name).write_text(text)
    assert run("gmx", "grompp", "-maxwarn", 5, cwd=folder).returncode == 0
    return folder


def teams(done):
    """GROMACS's own account of its ranks and threads."""
    assert done.returncode == 0, done.stderr
    return re.findall(r"^Using (\d+) (?:MPI|OpenMP)", done.stderr, re.MULTILINE)


@pytest.mark.needs("gmx")
@pytest.mark.parametrize("flags", ["-ntmpi 1 -ntomp 1", "-nt 1", "-ntmpi 2", ""])
def test_gromacs_own_thread_flags_win(argon, flags):
    mdrun = ("gmx", "mdrun", "-nobackup", *flags.split())
    assert teams(run(*EXEC, *mdrun, cwd=argon)) == teams(run(*mdrun, cwd=argon)) != []


@pytest.mark.needs("gmx", "gmx_mpi", "mpiexec.openmpi")
def test_gromacs_with_mpi_takes_the_planned_threads(argon, crossed):
    done = run(*OPEN_MPI, *crossed.exec, "gmx_mpi", "mdrun", "-nobackup", cwd=argon)
    assert teams(done) == ["2", "1"]


@pytest.mark.needs("lmp", "mpiexec.openmpi")
@pytest.mark.parametrize(("ranks", "threads"), [(2, 1), (1, 2)])
def test_lammps_takes_the_planned_ranks_and_threads(crossed, tmp_path, ranks, threads):
    (tmp_path / "in.melt").write_text(MELT)
    job = ("rankpin", "run", "-n", ranks, crossed.flag, "--strict")
    done = run(*job, "lmp", "-in", "in.melt", cwd=tmp_path, env=SYSTEM_MPI)
    assert done.returncode == 0, done.stderr
    assert f"{ranks} MPI tasks x {threads} OpenMP threads" in done.stdout
