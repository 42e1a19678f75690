"""rankpin as users get it: built, installed into a new environment, and run far from here."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from rankpin.envs.source import PARTS
from tests.prerequisites import ROOT

pytestmark = [pytest.mark.system, pytest.mark.needs("git", "linux", "module:pip")]

SWEEP = """\
name: installed
ranks_per_node: 2
repeats: 1
workloads:
  - {kind: gemm, device: cpu, dtype: fp32, shape: 64x64x64}
"""


def output_of(*argv, **options):
    done = subprocess.run([*map(str, argv)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, so that what is not committed is tested too."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    for part in PARTS:
        litter = shutil.ignore_patterns("__pycache__", ".spack-env", "spack.lock")
        shutil.copytree(ROOT / part, folder / part, ignore=litter)
    git = ("git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.org")
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "rankpin"]):
        output_of(*git, *command)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    output_of(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, repository)
    return next(folder.glob("rankpin-*.whl"))


def install(folder, *requirements):
    """A function that runs the installed command, with nothing of this environment on PATH."""
    output_of(sys.executable, "-m", "venv", folder / "venv")
    programs = folder / "venv" / "bin"
    output_of(programs / "pip", "install", "--no-compile", *requirements)
    environment = os.environ | {"PATH": f"{programs}:{os.defpath}", "PYTHONPATH": ""}
    return lambda *arguments: output_of("rankpin", *arguments, cwd=folder, env=environment)


def assert_plans_and_binds(rankpin):
    ranks = json.loads(rankpin("plan", "--site", "perlmutter", "-n", 4, "--json"))["ranks"]
    assert [rank["gpus"][0]["index"] for rank in ranks] == [0, 1, 2, 3]
    cpu = max(os.sched_getaffinity(0))
    status = rankpin("exec", "--cpus", cpu, "--", "cat", "/proc/self/status")
    assert f"Cpus_allowed_list:\t{cpu}\n" in status


def test_the_wheel_holds_every_file_of_the_source(repository, wheel):
    sources = output_of("git", "-C", repository, "ls-files", *PARTS).splitlines()
    assert {f"rankpin/{name}" for name in sources} <= set(zipfile.ZipFile(wheel).namelist())


def test_from_a_git_url_without_extras(repository, tmp_path):
    assert_plans_and_binds(install(tmp_path, f"git+{repository.as_uri()}"))


def test_from_a_wheel_with_extras(wheel, tmp_path):
    rankpin = install(tmp_path, f"{wheel}[hwloc,mpi]", "mpich")
    assert_plans_and_binds(rankpin)
    (tmp_path / "sweep.yaml").write_text(SWEEP)
    rankpin("sweep", "sweep.yaml", "--out", "results")
    points = json.loads(rankpin("report", "results", "--json"))["points"]
    assert [point["status"] for point in points] == ["ok"]
    rankpin("report", "results", "--html", "report.html")
    assert "<svg" in (tmp_path / "report.html").read_text()
