import json
import os
import xml.etree.ElementTree as ET

import pytest

LUMI = ("--site", "lumi-g")


def test_the_table_and_both_matrices(rankpin, tmp_path):
    flags = ("--grid", "16x16x16", "--ranks-per-node", 64, "--svg", tmp_path / "t.svg")
    done = rankpin("order", *flags, *LUMI)
    rows = {line.split()[0]: line.split()[1:] for line in done.stdout.splitlines() if line}
    assert rows["nodes"] == ["4,608", "(40.0%)", "2,304", "(20.0%)", "−50.0%"]
    assert "packages" in rows
    assert sum(line.count("│") == 4 for line in done.stdout.splitlines()) == 16
    picture = ET.parse(tmp_path / "t.svg")
    assert len([g for g in picture.iter() if g.get("transform", "").startswith("scale")]) == 2


def test_json_and_crays_file_hold_the_same_order(rankpin):
    flags = ("order", "--grid", "2x4", "--weights", "9,1", "-N", 2, *LUMI)
    nodes = json.loads(rankpin(*flags, "--json").stdout)["nodes"]
    assert sorted(map(sorted, nodes)) == [[0, 1, 4, 5], [2, 3, 6, 7]]
    comment, *lines = rankpin(*flags, "--format", "cray").stdout.splitlines()
    assert comment.startswith("#")
    assert [list(map(int, line.split(","))) for line in lines] == nodes


def test_a_node_has_a_rank_for_each_gpu_by_default(rankpin):
    done = rankpin("order", "--grid", "4x6", "--periodic-axes", "yes,no", *LUMI, "--json")
    assert list(map(len, json.loads(done.stdout)["nodes"])) == [8, 8, 8]


def test_a_kept_order_is_pointed_out(rankpin):
    done = rankpin("order", "--grid", "8", "--topology", "core:2 pu:1", "-N", 4, "--json")
    assert json.loads(done.stdout)["nodes"] == [[0, 1], [2, 3], [4, 5], [6, 7]]
    assert "is kept" in done.stderr


def test_the_switches_of_the_jobs_nodes(rankpin, tmp_path, monkeypatch):
    """The lines are as Slurm 22.05 prints them."""
    (tmp_path / "scontrol").write_text(
        "#!/bin/sh\necho 'SwitchName=s0 Level=0 LinkSpeed=1 Nodes=n[1,3] \n"
        "SwitchName=s1 Level=0 LinkSpeed=1 Nodes=n[2,4] \n"
        "SwitchName=top Level=1 LinkSpeed=1 Nodes=n[1-4] Switches=s[0-1]'\n"
    )
    (tmp_path / "scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_JOB_NODELIST", "n[1-4]")
    flags = ("order", "--grid", 32, *LUMI, "--json")
    between = json.loads(rankpin(*flags).stdout)["traffic"]["between"]
    assert between["switches"] == {"before": 3, "after": 1}
    assert "no switch above n5" in rankpin(*flags, "--nodelist", "n[2-5]").stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "give either --grid"),
        ("--grid 4x0", "lengths such as 16x16x8"),
        ("--grid 9999x9999x9999", "past the limits"),
        ("--grid 4x4 --weights 1,2,3", "one value for each of the 2 axes"),
        ("--grid 4x4 --weights 1,nan", "numbers from 0 up"),
        ("--grid 4x4 --periodic-axes x,y", "such as yes,yes,no"),
        ("--grid 4x4 -N 1 --ranks-per-node 8", "16 ranks"),
        ("--grid 2 -N 4", "2 ranks"),
        ("--grid 4x4 --format slurm", "choose from cray"),
        ("--traffic absent.mtx", "cannot read absent.mtx"),
        ("--traffic t.mtx --periodic", "describe a --grid"),
    ],
)
def test_bad_input_leaves_one_message(rankpin, flags, cause):
    done = rankpin("order", *flags.split(), *LUMI)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr


@pytest.mark.parametrize("command", ["run", "script"])
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-N 3", "is for 4 ranks on 2 nodes, not for -N 3"),
        ("-n 8", "not for -n 8"),
        ("-n 4 --ranks-per-node 4", "not for --ranks-per-node 4"),
        ("--group 2", "between groups"),
    ],
)
def test_an_order_for_another_shape_is_refused(rankpin, tmp_path, command, flags, cause):
    (tmp_path / "o.json").write_text('{"format": 1, "nodes": [[3, 0], [1, 2]]}')
    done = rankpin(command, "--rank-order", tmp_path / "o.json", *flags.split(), "--", "true")
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
