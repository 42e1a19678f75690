import json
import subprocess

import pytest

from tests.jobs.ranks import MPI4PY_RANK, ONE_NODE, TWO_NODES, cpus_of, said
from tests.tools.cluster import on_slurm

pytestmark = [*on_slurm, pytest.mark.needs("mpiexec.hydra", "mpicc.mpich", "module:mpi4py")]


@pytest.fixture(autouse=True)
def open_mpi(monkeypatch):
    monkeypatch.setenv("MPI4PY_MPIABI", "openmpi")


@pytest.mark.parametrize("binding", ["none", "cores"])
def test_mpi4py_ranks_read_the_plan_however_srun_bound_them(cluster, crossed, binding):
    srun = ("srun", "-n", 2, "--mpi=pmix", f"--cpu-bind={binding}")
    done = cluster.run(*ONE_NODE, *srun, *crossed.exec, *MPI4PY_RANK)
    assert said(done) == crossed.mpi4py_ranks()


def test_nodes_with_unequal_rank_counts_each_plan_for_their_own(cluster, crossed, probe):
    ranks = said(cluster.run(*TWO_NODES, "srun", "-n", 3, *crossed.exec, probe))
    assert cpus_of(ranks) == crossed.cpus(2) + crossed.cpus(1)
    assert [rank["gpus"] for rank in ranks] == ["0,1", "2,3", "0,1,2,3"]


def test_jobs_that_share_a_node_keep_to_their_own_cores(cluster, probe):
    srun = ("srun", "--quiet", "--nodelist=n1", "-n", 1, "--cpu-bind=none", "rankpin", "exec")
    with cluster.popen(*srun, probe, 60, stdout=subprocess.PIPE) as other:
        [theirs] = cpus_of([json.loads(other.stdout.readline())])
        [ours] = cpus_of(said(cluster.run(*srun, probe)))
        cluster.run("scancel", "--partition=debug")
    assert len(theirs) == len(ours) == 1
    assert theirs != ours


def test_gpus_that_srun_dealt_are_kept_on_separate_cores(cluster, crossed, probe):
    srun = ("srun", "-n", 2, "--cpu-bind=none", "--gpu-bind=map_gpu:3,0")
    ranks = said(cluster.run(*ONE_NODE, *srun, *crossed.exec, probe))
    assert [rank["gpus"] for rank in ranks] == ["3", "0"]
    assert sorted(cpus_of(ranks)) == sorted(crossed.cpus())


@pytest.mark.parametrize("mpiexec", ["mpiexec.hydra", "mpiexec.openmpi --oversubscribe"])
def test_an_mpis_launcher_inside_a_job_is_the_one_that_counts(cluster, crossed, probe, mpiexec):
    done = cluster.run(*TWO_NODES, *mpiexec.split(), "-n", 4, *crossed.exec, probe)
    assert sorted(cpus_of(said(done))) == sorted(crossed.cpus() * 2)


def test_a_wrappers_local_rank_finds_its_device(cluster, crossed, probe):
    wrapper = ("bash", "-c", 'LOCAL_RANK=$SLURM_LOCALID exec "$@"', "-")
    ranks = said(cluster.run(*ONE_NODE, "srun", "-n", 2, *wrapper, *crossed.exec, probe))
    assert [rank["gpus"] for rank in ranks] == ["0,1,2,3"] * 2


def test_neither_emulated_nodes_nor_consecutive_steps_overlap(cluster):
    step = "srun -n 4 rankpin exec --strict"
    done = cluster.run(*TWO_NODES, "sh", "-c", f"{step} sleep 0.5 && {step} -c 1 true")
    assert (done.returncode, done.stderr) == (0, "")
