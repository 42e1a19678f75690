"""Sweep records use the same sampler."""

import json

import pytest

pytestmark = [pytest.mark.system, pytest.mark.needs("linux", "mpiexec")]


def test_a_brief_rank_is_noted_and_only_a_real_fault_is_a_mismatch(rankpin, crossed, tmp_path):
    cpu = crossed.cpus()[0][0]
    commands = ["env --version", f"sh -c 'env -i /usr/bin/taskset -c {cpu} /bin/sleep 2; true'"]
    workloads = [{"kind": "command", "command": command} for command in commands]
    file = tmp_path / "sweep.yaml"
    file.write_text(json.dumps({"ranks_per_node": 2, "repeats": 1, "workloads": workloads}))
    done = rankpin("sweep", file, "--out", tmp_path / "out", "--json")
    brief, moved = (point["repeats"][0] for point in json.loads(done.stdout)["points"])
    assert (brief["mismatches"], brief["unobserved"]) == ([], [0, 1])
    assert set(brief["ranks"][0]["cpus"]).isdisjoint(brief["ranks"][1]["cpus"])
    assert {each["kind"] for each in moved["mismatches"]} >= {"cpus", "overlap"}
    assert moved["unobserved"] == []
