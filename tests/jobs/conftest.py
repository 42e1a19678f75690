import pytest

from tests.tools.cluster import started


@pytest.fixture(scope="session")
def shared_cluster():
    with started() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """The session's Slurm cluster, whose queue is emptied after the test."""
    yield shared_cluster
    shared_cluster.run("scancel", "--partition=debug")
    shared_cluster.wait()
