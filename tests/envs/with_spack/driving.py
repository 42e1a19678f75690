"""Running a real Spack. Each solve takes a minute or two."""

import shutil
import subprocess

import pytest
import yaml

from tests.prerequisites import ROOT

NEEDS_SPACK = [pytest.mark.system, pytest.mark.needs("spack", "gcc", "g++")]
NOT_SOURCE = (".*", "__pycache__", "*.egg-info", "build", "build-*", "results", "spack.lock")


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, timeout=1800, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else yaml.safe_dump(content))


def private_scope(folder):
    """Configuration that outranks the environment's, and keeps installs out of the user's store."""
    store = {"install_tree": {"root": str(folder / "store")}}
    write(folder / "scope/config.yaml", {"config": store})
    return folder / "scope"


def copy_checkout(folder):
    return shutil.copytree(ROOT, folder / "checkout", ignore=shutil.ignore_patterns(*NOT_SOURCE))
