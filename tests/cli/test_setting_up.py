import errno
import os
import subprocess
from pathlib import Path

import pytest

from tests.prerequisites import ROOT


def test_the_examples_are_written_out_and_edits_are_kept(rankpin, tmp_path):
    assert rankpin("examples", tmp_path).returncode == 0
    names = {path.name for path in tmp_path.rglob("*.yaml")}
    assert names == {path.name for path in (ROOT / "examples").rglob("*.yaml")}
    assert os.access(tmp_path / "lammps/search.sh", os.X_OK)
    (tmp_path / "first.yaml").write_text("mine")
    assert "first.yaml differs" in rankpin("examples", tmp_path).stderr
    assert (tmp_path / "first.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("scr", "script"), ("plan --gpu-l", "--gpu-local"), ("plan --site lu", "lumi-g")],
)
def test_bash_completes_commands_flags_and_sites(typed, offered):
    asked = {"COMP_WORDS": f"rankpin {typed}", "COMP_CWORD": str(len(typed.split()))}
    variables = os.environ | asked | {"_RANKPIN_COMPLETE": "complete_bash"}
    assert subprocess.check_output(["rankpin"], env=variables, text=True).split() == [offered]


def test_a_home_that_cannot_be_written_is_named(rankpin, monkeypatch, tmp_path):
    def refuse(path, *_, **__):  # as root, no mode would
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))

    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("_TYPER_COMPLETE_TEST_DISABLE_SHELL_DETECTION", "1")
    monkeypatch.setattr(Path, "write_text", refuse)
    done = rankpin("--install-completion", "bash")
    assert done.returncode == 2
    assert f"{tmp_path}/.bashrc: Read-only file system" in done.stderr
