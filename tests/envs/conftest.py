import pytest

from tests.envs.samples import FakeSite


@pytest.fixture(autouse=True)
def no_active_environment(monkeypatch):
    for name in ("SPACK_ENV", "SPACK_ENV_VIEW"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def fake_site(tmp_path, monkeypatch):
    site = FakeSite(tmp_path.resolve() / "site")
    monkeypatch.setenv("PATH", str(site.prefix / "bin"))
    monkeypatch.delenv("CRAY_MPICH_DIR", raising=False)
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    return site
