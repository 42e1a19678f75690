import contextlib
import ctypes.util
import json
import os
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from rankpin.common.idlist import format_ids
from rankpin.mapper import Node, load_node, plan
from rankpin.mapper.node import Gpu
from tests.jobs.ranks import HYDRA, OPEN_MPI, compile_probe
from tests.tools.cluster import started


@dataclass(frozen=True)
class Crossed:
    """This machine, said to have GPUs 0 and 1 beside its last cores and 2 and 3 beside its first.

    No launcher would put rank 0 on the last cores by itself.
    """

    node: Node
    file: Path

    @property
    def flag(self):
        return f"--topology={self.file}"

    @property
    def exec(self):
        return ("rankpin", "exec", self.flag, "--")

    def cpus(self, ranks=2):
        return [rank.cpus for rank in plan(self.node, ranks=ranks).ranks]

    def mpi4py_ranks(self):
        """What MPI4PY_RANK should say on two ranks."""
        return [
            {
                "rank": rank.rank,
                "world": 2,
                "cpus": format_ids(rank.cpus),
                "policy": f"prefer:{rank.memory.nodes[0]}",
                "threads": str(len(rank.cpus)),
                "gpus": gpus,
            }
            for rank, gpus in zip(plan(self.node, ranks=2).ranks, ("0,1", "2,3"), strict=True)
        ]


@pytest.fixture(scope="session")
def crossed(tmp_path_factory, private_cache):
    live = load_node()
    domain = [core for core in live.cores if core.numa == live.cores[0].numa]
    if len(domain) < 2:
        pytest.skip("needs two cores")
    first, last = replace(domain[0], l3=0), replace(domain[-1], l3=1)
    gpus = tuple(
        Gpu(i, f"0000:0{i + 1}:00.0", "nvidia", str(i), frozenset(core.cpus))
        for i, core in enumerate((last, last, first, first))
    )
    node = replace(live, cores=(first, last), gpus=gpus, nics=())
    file = tmp_path_factory.mktemp("crossed") / "node.json"
    file.write_text(json.dumps(node.to_json()))
    assert Crossed(node, file).cpus() == [last.cpus[:1], first.cpus[:1]]
    return Crossed(node, file)


@pytest.fixture(scope="session")
def probe(tmp_path_factory):
    return compile_probe(tmp_path_factory.mktemp("probe"))


@pytest.fixture(scope="session")
def mpich_probe(tmp_path_factory):
    return compile_probe(tmp_path_factory.mktemp("mpich"), "mpicc.mpich", "-DWITH_MPI")


@pytest.fixture(scope="session")
def bytecode(tmp_path_factory):
    return tmp_path_factory.mktemp("bytecode")


@pytest.fixture(autouse=True)
def clean_start(request, monkeypatch, bytecode):
    """Ranks see none of the caller's settings, and need not each compile what they import."""
    for name in [name for name in os.environ if name.startswith("OMP_") or "VISIBLE" in name]:
        monkeypatch.delenv(name)
    if os.environ.get("PYTHONDONTWRITEBYTECODE") and "crossed" in request.fixturenames:
        monkeypatch.delenv("PYTHONDONTWRITEBYTECODE")
        monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(bytecode))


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


@pytest.fixture(params=["openmpi", pytest.param("mpich", marks=pytest.mark.needs("mpi4py-wheel"))])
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


@pytest.fixture
def start():
    """Starts a command that runs until its input is closed, which the end of the test does."""
    with contextlib.ExitStack() as stack:

        def started(*argv, env=None):
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            variables = os.environ | (env or {})
            process = subprocess.Popen([*map(str, argv)], env=variables, text=True, **pipes)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield started
