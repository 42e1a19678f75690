import pytest

from tests.jobs.sweep.counted import Counted


@pytest.fixture
def counted(tmp_path):
    """In a folder whose name a shell or sbatch would trip over."""
    path = tmp_path / "it's 100% $HOME"
    path.mkdir()
    return Counted(path)
