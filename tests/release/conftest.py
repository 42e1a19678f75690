import shutil
import sys
from pathlib import Path

import pytest

from tests.jobs.conftest import cluster, shared_cluster  # noqa: F401
from tests.release.surface import RELEASED


@pytest.fixture
def work(tmp_path, monkeypatch):
    """The working directory of a user who has upgraded rankpin in place."""
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    for script in tmp_path.rglob("*.sh"):
        text = script.read_text().replace("/srv/rankpin/bin", str(Path(sys.executable).parent))
        script.write_text(text.replace("/srv/work", str(tmp_path)))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RANKPIN_SITE_PATH", str(tmp_path / "sites"))
    return tmp_path
