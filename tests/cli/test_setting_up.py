import os
import subprocess

import pytest

from tests.prerequisites import ROOT


def test_the_examples_are_written_out_and_edits_are_kept(rankpin, tmp_path):
    assert rankpin("examples", tmp_path).returncode == 0
    names = {path.name for path in tmp_path.rglob("*.yaml")}
    assert names == {path.name for path in (ROOT / "examples").rglob("*.yaml")}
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
