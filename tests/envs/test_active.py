import subprocess

import pytest

from rankpin.common.errors import RankpinError
from rankpin.envs.active import Identity, activation_lines, active_identity, lasting_path
from tests.envs.samples import document, save


def test_there_is_no_identity_outside_an_environment():
    assert active_identity() is None


def test_the_identity_follows_the_packages_not_their_order(tmp_path, monkeypatch):
    monkeypatch.setenv("SPACK_ENV", str(tmp_path / "stack"))
    solved = document("h100")
    save(solved, tmp_path / "stack")
    first = active_identity()
    assert first.name == "stack"

    solved["roots"].reverse()
    save(solved, tmp_path / "stack")
    assert active_identity() == first

    save(document("gh200"), tmp_path / "stack")
    assert active_identity().lock_hash not in (first.lock_hash, None)


def test_a_damaged_lock_leaves_the_name(tmp_path, monkeypatch):
    monkeypatch.setenv("SPACK_ENV", str(tmp_path))
    (tmp_path / "spack.lock").write_text("{")
    assert active_identity() == Identity(tmp_path.name, None)


def test_a_path_into_a_view_goes_through_its_link():
    replaceable = "/env/.spack-env/._view/eb3fy7emnhivfb3dnhedwtd43jn4so7p/bin/python3"
    assert lasting_path(replaceable) == "/env/.spack-env/view/bin/python3"
    assert lasting_path("/home/._venv/bin/python3") == "/home/._venv/bin/python3"


def run_script(environment):
    script = "\n".join([*activation_lines(environment), 'echo "in $SPACK_ENV"'])
    return subprocess.run(["/bin/sh", "-uc", script], capture_output=True, text=True)


def test_a_directory_is_activated_by_its_absolute_path(fake_site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "/nowhere")
    monkeypatch.setenv("SPACK_ROOT", str(fake_site.prefix))
    fake_site.script("spack", 'echo "export SPACK_ENV=$4;"')
    assert run_script("site").stdout == f"in {fake_site.prefix}\n"
    assert run_script("named").stdout == "in named\n"


def test_a_failed_activation_ends_the_script(fake_site, monkeypatch):
    monkeypatch.delenv("SPACK_ROOT", raising=False)
    fake_site.script("spack", "exit 3")
    done = run_script("missing")
    assert (done.returncode, done.stdout) == (3, "")


@pytest.mark.parametrize("name", ["", "-d", "my env", "a;b", "$(id)", "a\nb", "a\n", "it's", "~x"])
def test_names_that_spack_would_hand_to_the_shell_are_refused(name):
    with pytest.raises(RankpinError, match="cannot activate"):
        activation_lines(name)
