"""Every shipped environment, and what `env init` writes, solves to a sound stack."""

import os
import shutil

import pytest

from rankpin.envs import lock, site, toolchains
from rankpin.envs.checks.judge import judge
from rankpin.envs.gpus import parse
from rankpin.envs.host import Host
from tests.envs.with_spack.driving import NEEDS_SPACK, run, write
from tests.prerequisites import ROOT

pytestmark = NEEDS_SPACK

SHIPPED = {
    ".": "h100",
    "envs/cpu": "none",
    "envs/a100": "a100",
    "envs/gh200": "gh200",
    "envs/llvm": "h100",
    "envs/mi250x": "mi250x",
    "envs/mi300a": "mi300a",
}
ON_SLINGSHOT = {"envs/gh200", "envs/mi250x", "envs/mi300a"}
# Compilers that few test machines have. Declaring one is enough for a solve, though not to build.
STAND_INS = {
    "envs/gh200": "gcc@13.3.0 languages:=c,c++ target=aarch64",
    "envs/llvm": "llvm@19.1.7 +clang~flang",
    "envs/mi250x": "gcc@14.3.0 languages:=c,c++,fortran",
    "envs/mi300a": "gcc@14.3.0 languages:=c,c++,fortran",
}


def solve(environment, scope, **variables):
    run("spack", "-C", scope, "-e", environment, "concretize", env=os.environ | variables)
    return lock.load(environment / "spack.lock")


def assert_sound(solved, gpu, fabric="infiniband"):
    assert judge(solved, Host(parse(gpu), fabric=fabric))[0] == []
    entries = toolchains.entries(solved)
    assert len({compiler for entry in entries for compiler in entry.compilers}) == 1
    names = {entry.name for entry in entries}
    assert {"py-rankpin", "py-mpi4py", "hwloc", "openblas"} <= names
    assert "rust" not in names


def named(solved, name):
    (package,) = [package for package in solved.packages.values() if package.name == name]
    return package


def test_no_shipped_environment_is_left_out():
    manifests = [ROOT / "spack.yaml", *ROOT.glob("envs/*/spack.yaml")]
    assert {str(path.parent.relative_to(ROOT)) for path in manifests} == set(SHIPPED)


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_environment_has_its_own_view_without_slurm(name, checkout):
    probe = (
        "import spack.environment as e; view = e.active_environment().default_view;"
        "print(view.root, *view.exclude)"
    )
    root, *excluded = run("spack", "-e", checkout / name, "python", "-c", probe).split()
    assert root == str(checkout / name / ".spack-env/view")
    assert "slurm" in excluded


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_environment_solves(name, checkout, scope):
    variables = {}
    if spec := STAND_INS.get(name):
        gcc = shutil.which("gcc")
        programs = {"c": gcc, "cxx": shutil.which("g++"), "fortran": gcc}
        external = {"spec": spec, "prefix": "/usr", "extra_attributes": {"compilers": programs}}
        write(
            scope / "packages.yaml", {"packages": {spec.split("@")[0]: {"externals": [external]}}}
        )
    if name == "envs/gh200":  # Spack takes libc's architecture, and CUDA's, from the machine
        write(scope / "concretizer.yaml", {"concretizer": {"targets": {"host_compatible": False}}})
        write(scope / "sitecustomize.py", "import platform; platform.machine = lambda: 'aarch64'")
        variables["PYTHONPATH"] = str(scope)

    solved = solve(checkout / name, scope, **variables)

    assert_sound(solved, SHIPPED[name], "slingshot" if name in ON_SLINGSHOT else "infiniband")
    gpus, mpi = parse(SHIPPED[name]), named(solved, "openmpi")
    assert mpi.variants["schedulers"] == ("slurm",)
    assert mpi.has("rocm") == (gpus is not None and gpus.vendor == "amd")
    assert mpi.has("cuda") == (gpus is not None and gpus.vendor == "nvidia")
    if mpi.has("cuda"):
        assert named(solved, "cuda").software.version == "12.9.1"
        assert named(solved, "py-cupy").variants["cuda_arch"] == gpus.architectures


@pytest.mark.parametrize(
    ("gpu", "flags", "cuda"),
    [
        ("none", [], None),
        ("sm_80,sm_90", ["--build-mpi", "--cuda", "12.9"], "12.9.1"),
        ("sm_90", ["--cuda", "13.0", "--driver", "13.0"], "13.0.2"),
        ("intel", [], None),
    ],
)
def test_what_init_writes_solves(gpu, flags, cuda, rankpin, tmp_path, scope):
    assert rankpin("env", "init", tmp_path / "mine", "--gpu", gpu, *flags).returncode == 0

    solved = solve(tmp_path / "mine", scope)

    assert_sound(solved, gpu)
    versions = {p.name: p.software.version for p in solved.packages.values()}
    assert versions.get("cuda") == cuda
    assert ("py-cupy" in versions) == (cuda == "12.9.1")
    assert "slurm" not in versions or named(solved, "slurm").external
    if mpi := site.find_mpi():
        assert named(solved, "openmpi" if "--build-mpi" in flags else mpi.name).external == (
            "--build-mpi" not in flags
        )


@pytest.mark.parametrize(("fabric", "gpu"), [("efa", "h100"), ("omnipath", "none")])
def test_an_mpi_for_another_fabric_solves(fabric, gpu, rankpin, tmp_path, scope):
    flags = ("--gpu", gpu, "--build-mpi", "--fabric", fabric)
    assert rankpin("env", "init", tmp_path / "mine", *flags).returncode == 0

    solved = solve(tmp_path / "mine", scope)

    assert_sound(solved, gpu, fabric)
    assert named(solved, "openmpi").variants["fabrics"] == ("ofi",)


def test_the_order_variant_brings_kahip(checkout, scope):
    write(scope / "packages.yaml", {"packages": {"py-rankpin": {"require": ["+order"]}}})

    solved = solve(checkout / "envs/cpu", scope)

    assert_sound(solved, "none")
    assert not named(solved, "kahip").external
