import json
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.jobs.ranks import SYSTEM_MPI, on_mpi, run

pytestmark = on_mpi

HERE = Path(__file__).parent


def record(folder, *arguments, ranks=3, **options):
    flags = ("-n", ranks, "--record-traffic", folder / "it's traffic.mtx")
    return run("rankpin", "run", *flags, *arguments, cwd=folder, **options)


def recorded(folder, done):
    """The matrix, read without rankpin."""
    assert done.returncode == 0, done.stderr
    (ranks, _, count), *entries = np.loadtxt(folder / "it's traffic.mtx", int, comments="%")
    assert len(entries) == count
    matrix = np.zeros((ranks, ranks), int)
    for sender, receiver, size in entries:
        matrix[sender - 1, receiver - 1] += size
    return matrix.tolist()


@pytest.mark.needs("gfortran")
@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
@pytest.mark.parametrize("build", ["mpicc ring.c", "mpif90 ring.F90", "mpif90 ring.F90 -DF08"])
def test_persistent_sends_in_a_split_communicator_from_each_language(tmp_path, mpi, build):
    compiler, source, *flags = build.split()
    assert run(f"{compiler}.{mpi}", HERE / source, *flags, "-o", tmp_path / "ring").returncode == 0
    done = record(tmp_path, "--", "./ring", env=SYSTEM_MPI)
    assert recorded(tmp_path, done) == [[0, 40, 24], [24, 0, 40], [40, 24, 0]]


def test_every_kind_of_call_from_mpi4py(tmp_path, launcher):
    done = record(tmp_path, "--", sys.executable, HERE / "patterns.py")
    assert recorded(tmp_path, done) == json.loads(done.stdout)
    assert "reductions and allgathers (3 MB of buffers)" in done.stderr
    assert "such as NCCL\n" in done.stderr


def test_a_loaded_nccl_is_pointed_out_and_the_users_preload_is_kept(tmp_path):
    assert run("gcc", "-shared", "-xc", "-", "-o", tmp_path / "libnccl.so.2").returncode == 0
    assert run("mpicc.mpich", HERE / "ring.c", "-o", tmp_path / "ring").returncode == 0
    done = record(tmp_path, "--", "./ring", env={"LD_PRELOAD": str(tmp_path / "libnccl.so.2")})
    assert "NCCL, which this program has loaded" in done.stderr


@pytest.mark.parametrize("code", ["pass", "from mpi4py import MPI; MPI.COMM_WORLD.Barrier()"])
def test_an_empty_recording_is_an_error_and_keeps_the_older_file(tmp_path, code):
    (tmp_path / "it's traffic.mtx").write_text("older")
    (tmp_path / "it's traffic.mtx.part").write_text("left by a killed run")
    done = record(tmp_path, "--", sys.executable, "-c", code, ranks=2)
    assert (done.returncode, "error: no traffic was recorded" in done.stderr) == (2, True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["older"]
