import pytest

from tests.mapper.binding.samples import Processes


@pytest.fixture
def processes(monkeypatch):
    table = Processes()
    table.install(monkeypatch)
    return table
