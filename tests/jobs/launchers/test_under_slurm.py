import pytest

from tests.jobs.ranks import TWO_NODES, cpus_of, said
from tests.tools.cluster import on_slurm

pytestmark = [*on_slurm, pytest.mark.needs("mpiexec.hydra", "mpicc.mpich", "module:mpi4py")]


@pytest.mark.parametrize("job", [(), (*TWO_NODES, "--cpus-per-task=2")], ids=["login", "job"])
def test_run_uses_srun_with_the_mpi_that_the_program_needs(cluster, mpich_probe, job):
    ranks = said(cluster.run(*job, "rankpin", "run", "-N", 2, "-n", 4, mpich_probe))
    assert [rank["world"] for rank in ranks] == [4] * 4
    first, second, _, _ = map(set, cpus_of(ranks))
    assert first.isdisjoint(second)


def test_run_inside_an_interactive_step_does_not_wait_for_it(cluster, probe):
    ranks = said(cluster.run("srun", "-n", 1, "-c", 2, "rankpin", "run", "-n", 2, probe))
    assert [rank["rank"] for rank in ranks] == [0, 1]


def test_failures_come_with_slurms_own_message(cluster):
    run = ("rankpin", "run", "--launcher=srun", "-n", 2)
    failed = cluster.run(*run, "sh", "-c", '[ "$SLURM_PROCID" = 0 ] || exit 3; exec sleep 300')
    assert failed.returncode
    assert "task 1: Exited with exit code 3" in failed.stderr
    cluster.wait()
    refused = cluster.run(*run, "--launcher-arg=--partition=none", "true")
    assert refused.returncode
    assert "Invalid partition name" in refused.stderr
