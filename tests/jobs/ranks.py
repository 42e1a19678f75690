"""Programs to run as ranks, and ways to start them and read what they say."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

PROBE = Path(__file__).with_name("probe.c")
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
on_mpi = [
    pytest.mark.system,
    pytest.mark.needs("mpiexec.openmpi", "mpiexec.hydra", "mpicc.mpich", "module:mpi4py"),
]
# For a program built on the system's MPI, where an environment brings an mpiexec of its own.
SYSTEM_MPI = {"PATH": f"{os.defpath}:{os.environ['PATH']}"}
OPEN_MPI = ("mpiexec.openmpi", "-n", "2", "--oversubscribe")
HYDRA = ("mpiexec.hydra", "-n", "2")
ONE_NODE = ("salloc", "--quiet", "--exclusive", "--nodes=1", "--gpus-per-node=4")
TWO_NODES = (*ONE_NODE, "--nodes=2")

# Joins MPI, then reads its own /proc entries. PRELUDE, if given, runs in between.
_MPI4PY_RANK = """
import json, os, sys
from mpi4py import MPI
exec("".join(sys.argv[1:]))
world = MPI.COMM_WORLD
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
seen = {
    "rank": world.rank,
    "world": world.size,
    "cpus": status["Cpus_allowed_list"].strip(),
    "policy": open("/proc/self/numa_maps").read().split()[1],
    "threads": os.environ.get("OMP_NUM_THREADS"),
    "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
}
for each in world.gather(seen) or ():
    print(json.dumps(each), flush=True)
"""
MPI4PY_RANK = (sys.executable, "-c", _MPI4PY_RANK)


def run(*argv, env=None, timeout=180, **options):
    """Run to the end. `env` adds to the environment."""
    options = {"input": "", "capture_output": True, "text": True} | options
    environment = os.environ | AS_ROOT | (env or {})
    return subprocess.run([*map(str, argv)], env=environment, timeout=timeout, **options)


def compile_probe(folder, compiler="gcc", *flags):
    subprocess.run([compiler, "-O1", "-fopenmp", *flags, PROBE, "-o", folder / "probe"], check=True)
    return folder / "probe"


def said(done):
    """The ranks' lines of JSON, in the ranks' order, from a command that must have succeeded."""
    assert done.returncode == 0, done.stdout + done.stderr
    lines = [json.loads(line) for line in done.stdout.splitlines() if line.startswith('{"')]
    return sorted(lines, key=lambda line: line["rank"])


def cpus_of(probed):
    return [tuple(sorted(set().union(*rank["threads"]))) for rank in probed]


def verdict(done, status):
    """What `check --json` printed, having exited with `status`."""
    assert done.returncode == status, done.stdout + done.stderr
    return json.JSONDecoder().raw_decode(done.stdout[done.stdout.index("{\n") :])[0]


def faults(checked):
    return sorted((finding["rank"], finding["kind"]) for finding in checked["findings"])


def as_rank(index, size=2):
    return {"RANKPIN_LOCAL_RANK": str(index), "RANKPIN_LOCAL_SIZE": str(size)}


def environment(done):
    """What `env -0` printed."""
    assert done.returncode == 0, done.stderr
    return dict(entry.split("=", 1) for entry in done.stdout.split("\0")[:-1])


def install(folder, name, script):
    """A stand-in program. Returns the variables that put it on PATH."""
    (folder / name).write_text(script)
    (folder / name).chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


# Prints its plan, then runs until its input is closed.
HOLD = ("sh", "-c", 'echo "$RANKPIN_PLAN"; exec cat')


def plan_of(process):
    """Waits until a process that runs HOLD is bound."""
    return json.loads(process.stdout.readline() or pytest.fail(process.stderr.read()))
