import pytest


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Each scope's file, not yet written. The current directory is below the project's."""
    for folder in ("home/rankpin", "project/runs"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.delenv("RANKPIN_NO_CONFIG")
    monkeypatch.setenv("RANKPIN_SITE_CONFIG", str(tmp_path / "centre.yaml"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "project/runs")
    return {
        "site": tmp_path / "centre.yaml",
        "user": tmp_path / "home/rankpin/config.yaml",
        "project": tmp_path / "project/.rankpin.yaml",
    }
