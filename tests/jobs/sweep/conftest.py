from pathlib import Path

import pytest

from rankpin.jobs.sweep.folder import read_sweep
from tests.jobs.sweep.counted import Counted


@pytest.fixture
def counted(tmp_path):
    """In a folder whose name a shell or sbatch would trip over."""
    path = tmp_path / "it's 100% $HOME"
    path.mkdir()
    return Counted(path)


@pytest.fixture
def sweep(rankpin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, *flags, status=0, out="out"):
        Path("sweep.yaml").write_text(text)
        done = rankpin("sweep", "sweep.yaml", "--out", tmp_path / out, *flags)
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def records(tmp_path):
    return lambda: [r for result in read_sweep(tmp_path / "out").results for r in result.records]
