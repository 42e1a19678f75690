import pytest

from tests.jobs.ranks import verdict
from tests.tools.cluster import on_slurm

pytestmark = [*on_slurm, pytest.mark.needs("mpiexec.hydra", "mpicc.mpich", "module:mpi4py")]


@pytest.fixture(autouse=True)
def open_mpi(monkeypatch):
    monkeypatch.setenv("MPI4PY_MPIABI", "openmpi")


def test_doctor_shows_the_clusters_version_and_plugins(cluster):
    done = cluster.run("rankpin", "doctor", "--json")
    checks = {check["subject"]: check for check in verdict(done, 0)["checks"]}
    assert cluster.run("srun", "--version").stdout.split()[1] in checks["Slurm"]["detail"]
    assert "TaskPlugin=task/affinity" in checks["Slurm plugins"]["detail"]
    assert "--mpi=pmix for Open MPI" in checks["srun --mpi"]["fix"]
