import json
import os

import pytest

from rankpin.mapper import load_node


def test_a_node_is_shown_saved_and_drawn(rankpin, tmp_path):
    saved, drawn = tmp_path / "node.json", tmp_path / "node.svg"
    done = rankpin("topo", "--site", "frontier", "--save", saved, "--svg", drawn)
    assert "1 package, 4 NUMA domains, 56 cores, 112 CPUs, 8 GPUs, 4 NICs" in done.stdout
    assert "0 MI250X 0000:c1:00.0 3 48-55,112-119 cxi0 (NODE)" in " ".join(done.stdout.split())
    assert load_node(saved) == load_node(site="frontier")
    assert "GPU 7" in drawn.read_text()


@pytest.mark.needs("linux")
def test_this_machine(rankpin, tmp_path):
    (tmp_path / "node.json").write_text(rankpin("topo", "--json").stdout)
    assert load_node(tmp_path / "node.json").cpus == os.sched_getaffinity(0)


def test_the_known_sites(rankpin):
    assert "perlmutter" in rankpin("topo", "--sites").stdout
    assert "aurora" in json.loads(rankpin("topo", "--sites", "--json").stdout)["sites"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [("-p gpu --site lumi-g", "give only one"), ("-A physics", "are for --partition")],
)
def test_flags_that_do_not_go_together(rankpin, flags, cause):
    done = rankpin("topo", *flags.split())
    assert done.returncode == 2
    assert cause in done.stderr


def test_a_nodes_own_text_cannot_drive_the_terminal(rankpin, tmp_path):
    node, text = load_node(site="frontier").to_json(), "a\x1b[2J"
    node |= {"name": text, "cpu_model": text, "notes": [text]}
    node["gpus"][0]["model"] = text
    (tmp_path / "node.json").write_text(json.dumps(node))
    done = rankpin("topo", "--topology", tmp_path / "node.json")
    assert "\x1b" not in done.stdout + done.stderr
    assert (done.stdout.count(r"a\x1b[2J"), done.stderr.count(r"a\x1b[2J")) == (3, 1)
