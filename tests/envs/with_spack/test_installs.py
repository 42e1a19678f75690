"""`spack install` builds rankpin on this machine's dependencies, and the result runs."""

import json
import os
import platform
import shutil
import sys
import sysconfig
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement

from rankpin.envs import lock, site
from rankpin.envs.active import activation_lines
from tests.envs.with_spack.driving import NEEDS_SPACK, copy_checkout, private_scope, run, write
from tests.prerequisites import ROOT
from tests.tools.cluster import on_slurm, started

pytestmark = [
    *NEEDS_SPACK,
    pytest.mark.needs("lstopo-no-graphics", "mpiexec", "module:mpi4py", "module:setuptools"),
]
_, needs_slurm = on_slurm

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PYTHON_PACKAGES = (
    *(Requirement(line).name for line in PROJECT["dependencies"]),
    *("mpi4py", "pip", "setuptools"),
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


def before_activation(scope):
    """Variables with the test's own rankpin off PATH, and on it a spack that logs its calls."""
    spack = f'exec {shutil.which("spack")} -C {scope} "$@"'
    write(scope / "bin/spack", f'#!/bin/sh\necho "$1 $2" >> {scope}/calls\n{spack}\n')
    (scope / "bin/spack").chmod(0o755)
    own = Path(sys.executable).parent
    path = [scope / "bin", *(folder for folder in os.get_exec_path() if Path(folder) != own)]
    return {"PATH": os.pathsep.join(map(str, path)), "SPACK_ROOT": ""}


def in_activated(environment, scope, script):
    lines = ["set -eu", *activation_lines(environment), script]
    variables = os.environ | before_activation(scope)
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


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """envs/cpu with its scope, installed along with a Slurm of Spack's own."""
    folder = tmp_path_factory.mktemp("installed")
    environment, scope = copy_checkout(folder) / "envs/cpu", private_scope(folder)
    declare_dependencies_external(scope)
    repository = scope / "spack_repo/stand_in"
    write(repository / "repo.yaml", {"repo": {"namespace": "stand_in", "api": "v2.2"}})
    write(repository / "packages/slurm/package.py", SLURM_RECIPE)
    write(scope / "repos.yaml", {"repos": {"stand_in": str(repository)}})
    run("spack", "-C", scope, "-e", environment, "add", "slurm")
    run("spack", "-C", scope, "-e", environment, "install")
    return environment, scope


def test_a_checkout_installs_and_runs(installed):
    assert_plans_and_sweeps(*installed)


def test_activation_does_not_shadow_the_sites_slurm(installed):
    environment, scope = installed
    assert list(scope.parent.glob("store/*/slurm-*/bin/srun"))
    found = in_activated(environment, scope, "command -v srun sbatch || true")
    assert str(scope.parent) not in found


@needs_slurm
def test_a_job_activates_once_for_all_its_ranks(installed):
    environment, scope = installed
    command = f"rankpin script -N 2 -n 4 --spack-env {environment} -- printenv SPACK_ENV"
    script = in_activated(environment, scope, command)
    assert f"{environment}/.spack-env/view/bin/rankpin" in script
    (scope / "calls").unlink()

    with started() as cluster:
        output = cluster.batch(script, scope.parent, env=before_activation(scope))

    assert output.splitlines().count(str(environment)) == 4
    assert (scope / "calls").read_text() == "env activate\n"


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
