"""`spack install` builds rankpin on this machine's dependencies, and the result runs."""

import json
import os
import platform
import shutil
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

import pytest
import yaml

from rankpin.envs import lock, site
from rankpin.envs.active import activation_lines
from tests.envs.with_spack.driving import NEEDS_SPACK, run, write

pytestmark = [
    *NEEDS_SPACK,
    pytest.mark.needs("lstopo-no-graphics", "mpiexec", "module:mpi4py", "module:setuptools"),
]

PYTHON_PACKAGES = (
    *("jinja2", "matplotlib", "mpi4py", "numpy", "pyyaml", "rich", "threadpoolctl", "typer"),
    *("pip", "setuptools"),
)
SLURM_RECIPE = """\
from spack.package import mkdirp, set_executable, touch, version
from spack_repo.builtin.build_systems.generic import Package

class Slurm(Package):
    has_code = False
    version("1")

    def install(self, spec, prefix):
        mkdirp(prefix.bin)
        for program in (prefix.bin.srun, prefix.bin.sbatch):
            touch(program)
            set_executable(program)
"""
SWEEP = """\
name: installed
nodes: [1]
ranks_per_node: [2]
placement: [auto]
repeats: 1
workloads: [{kind: gemm, device: cpu, dtype: fp32, shape: [128x128x128]}]
"""


def declare_dependencies_external(scope):
    """Offer Spack this Python's packages, but not its rankpin, and the machine's hwloc and MPI."""
    release = ".".join(platform.python_version_tuple()[:2])
    borrowed = scope.parent / f"borrowed/lib/python{release}/site-packages"
    borrowed.mkdir(parents=True)
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "rankpin" not in entry.name:
            (borrowed / entry.name).symlink_to(entry)

    def external(spec, prefix, **more):
        entry = {"spec": spec, "prefix": str(prefix), **more}
        return {"buildable": False, "externals": [entry], "require:": [spec]}

    versions = {name: metadata.version(name) for name in PYTHON_PACKAGES}
    versions["wheel"] = "0.45.1"  # every Python recipe asks for it, but setuptools has its own
    on_python = [{"id": "cpython", "deptypes": ["build", "run"]}]
    packages = {
        f"py-{name}": external(f"py-{name}@{version}", borrowed.parents[2], dependencies=on_python)
        for name, version in versions.items()
    }
    packages["python"] = external(
        f"python@{platform.python_version()}", sys.base_prefix, id="cpython"
    )
    hwloc = run("lstopo-no-graphics", "--version").split()[-1]
    packages["hwloc"] = external(
        f"hwloc@{hwloc}", Path(shutil.which("lstopo-no-graphics")).parents[1]
    )
    mpi = site.find_mpi()
    packages |= {
        "mpi": {"require:": [mpi.name]},
        mpi.name: external(str(mpi), mpi.prefix, id="mpi"),
    }
    on_mpi = {"id": "mpi", "deptypes": ["build", "link"], "virtuals": "mpi"}
    packages["py-mpi4py"]["externals"][0]["dependencies"] = [*on_python, on_mpi]
    # A key that ends in two colons overrides the environment's.
    text = yaml.safe_dump({"packages": packages}).replace("'require:':", "require::")
    write(scope / "packages.yaml", text)


def in_activated(environment, scope, script):
    """Run `script` as a job script would, with the test's own rankpin off PATH."""
    write(scope / "bin/spack", f'#!/bin/sh\nexec {shutil.which("spack")} -C {scope} "$@"\n')
    (scope / "bin/spack").chmod(0o755)
    own = Path(sys.executable).parent
    path = [scope / "bin", *(folder for folder in os.get_exec_path() if Path(folder) != own)]
    variables = os.environ | {"PATH": os.pathsep.join(map(str, path)), "SPACK_ROOT": ""}
    lines = ["set -eu", *activation_lines(environment), script]
    return run("bash", "-c", "\n".join(lines), env=variables, cwd=scope.parent)


def assert_plans_and_sweeps(environment, scope):
    assert in_activated(environment, scope, "command -v rankpin").startswith(str(environment))
    plan = json.loads(in_activated(environment, scope, "rankpin plan -n 1 --json"))
    assert plan["ranks"][0]["cpus"]

    write(scope.parent / "sweep.yaml", SWEEP)
    script = "rankpin sweep sweep.yaml --out results >&2; rankpin report results --json"
    (point,) = json.loads(in_activated(environment, scope, script))["points"]
    assert point["status"] == "ok"
    records = "".join(path.read_text() for path in scope.parent.glob("results/**/*.json*"))
    assert lock.load(environment / "spack.lock").digest in records

    report = json.loads(in_activated(environment, scope, "rankpin env check --json"))
    assert report["findings"] == []
    assert "launcher" not in "".join(report["notes"])


def test_a_checkout_installs_and_runs_without_shadowing_slurm(checkout, scope):
    environment = checkout / "envs/cpu"
    declare_dependencies_external(scope)
    repository = scope / "spack_repo/stand_in"
    write(repository / "repo.yaml", {"repo": {"namespace": "stand_in", "api": "v2.2"}})
    write(repository / "packages/slurm/package.py", SLURM_RECIPE)
    write(scope / "repos.yaml", {"repos": {"stand_in": str(repository)}})
    run("spack", "-C", scope, "-e", environment, "add", "slurm")

    run("spack", "-C", scope, "-e", environment, "install")

    assert_plans_and_sweeps(environment, scope)
    assert list(scope.parent.glob("store/*/slurm-*/bin/srun"))
    found = in_activated(environment, scope, "command -v srun sbatch || true")
    assert str(scope.parent) not in found


def test_what_init_writes_from_a_wheel_installs_and_runs(checkout, scope, tmp_path):
    pip = (sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation")
    run(*pip, "--no-index", "--target", tmp_path / "wheel", checkout)
    shutil.rmtree(checkout)
    declare_dependencies_external(scope)
    libraries = [tmp_path / "wheel", *tmp_path.glob("borrowed/lib/*/site-packages")]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, libraries))}
    init = ("-m", "rankpin.cli", "env", "init", "mine", "--gpu", "none")
    run(sys.executable, "-S", *init, env=variables, cwd=tmp_path)
    shutil.rmtree(tmp_path / "wheel")

    run("spack", "-C", scope, "-e", tmp_path / "mine", "install")

    assert_plans_and_sweeps(tmp_path / "mine", scope)
