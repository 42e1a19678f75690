import shutil

import pytest

from tests.envs.with_spack.driving import write
from tests.prerequisites import ROOT

NOT_SOURCE = (".*", "__pycache__", "*.egg-info", "build", "build-*", "results", "spack.lock")


@pytest.fixture
def scope(tmp_path):
    """Configuration that outranks the environment's, and keeps installs out of the user's store."""
    store = {"install_tree": {"root": str(tmp_path / "store")}}
    write(tmp_path / "scope/config.yaml", {"config": store})
    return tmp_path / "scope"


@pytest.fixture
def checkout(tmp_path):
    return shutil.copytree(ROOT, tmp_path / "checkout", ignore=shutil.ignore_patterns(*NOT_SOURCE))
