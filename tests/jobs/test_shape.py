"""`plan`, `run`, `script` and `sweep` read -N, -n and --ranks-per-node alike."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from rankpin.jobs.launchers import registry
from rankpin.jobs.launchers.hydra import Hydra
from rankpin.jobs.sweep.points import Placement, Point, RunConfig, Workload
from rankpin.jobs.sweep.running import rank_launcher

NODE = "--topology=package:2 core:8 pu:1"


def expected(nodes, ranks, per_node):
    """Nodes, ranks in all and ranks on the fullest node, by dealing them out; None if refused."""
    if ranks is None:
        ranks = (nodes or 1) * per_node
    if nodes is None:
        nodes = next(n for n in range(1, 99) if per_node is None or n * per_node >= ranks)
    counts = [len(range(node, ranks, nodes)) for node in range(nodes)]
    fits = min(counts) > 0 and max(counts) <= (per_node or ranks)
    return (nodes, ranks, max(counts)) if fits else None


def number(pattern, text):
    found = re.search(rf"{pattern}(\d+)", text)
    return found and int(found[1])


@pytest.fixture(autouse=True)
def hydra(monkeypatch, tmp_path):
    (tmp_path / "hosts").write_text("".join(f"n{number}\n" for number in range(30)))
    monkeypatch.setenv("HYDRA_HOST_FILE", str(tmp_path / "hosts"))
    monkeypatch.setattr(registry, "_installed", lambda _: [(Hydra, "mpiexec")])
    monkeypatch.setattr(rank_launcher, "mpi_of_mpi4py", lambda: None)


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.none() | st.integers(1, 4), st.none() | st.integers(0, 20), st.none() | st.integers(1, 8))
@example(2, 15, 8)
@example(None, 4, 8)
@example(1, 16, 8)
def test_commands_agree_on_every_combination(rankpin, nodes, ranks, per_node):
    given = {"-N": nodes, "-n": ranks, "--ranks-per-node": per_node}
    flags = [NODE, *(word for pair in given.items() if pair[1] is not None for word in pair)]
    if ranks is None and per_node is None:
        flags.append("--cpus=0")  # the default is one rank, on any machine that runs this test
        per_node = 1
    planned = rankpin("plan", "--json", *flags)
    run = rankpin("run", "--dry-run", *flags, "true")
    script = rankpin("script", *flags, "true")
    if (shape := expected(nodes, ranks, per_node)) is None:
        assert planned.returncode == run.returncode == script.returncode == 2
        assert planned.stderr == run.stderr == script.stderr
        return
    nodes, ranks, fullest = shape
    assert len(json.loads(planned.stdout)["ranks"]) == fullest
    assert number("-n ", run.stdout) == ranks
    if slots := re.search(r"-hosts (\S+)", run.stdout):
        counts = [int(entry.partition(":")[2]) for entry in slots[1].split(",")]
    else:
        each = number("-ppn ", run.stdout)
        counts = [min(each, ranks - first) for first in range(0, ranks, each)]
    assert counts == [len(range(node, ranks, nodes)) for node in range(nodes)]
    assert number("--nodes=", script.stdout) == nodes
    in_all = number("--ntasks=", script.stdout) or nodes * number("-per-node=", script.stdout)
    assert in_all == ranks


@pytest.mark.parametrize(("nodes", "per_node"), [(1, 1), (1, 5), (3, 4)])
def test_a_sweep_starts_what_run_would(rankpin, nodes, per_node):
    config = RunConfig(nodes, per_node, None, (), Placement("auto", ()))
    point = Point.of(config, Workload("bandwidth", ()))
    _, launcher = rank_launcher.RankLauncher().command(point, Path("results"))
    run = rankpin("run", "--dry-run", "-N", nodes, "--ranks-per-node", per_node, "true")
    assert f" {' '.join(launcher)} " in run.stdout


def test_a_native_script_follows_mpibinds_variables_as_the_plan_does(rankpin, monkeypatch):
    monkeypatch.setenv("MPIBIND_RESTRICT", "4-7")
    flags = (NODE, "--policy=mpibind", "-n", 2)
    assert "mask_cpu:0x30,0xc0" in rankpin("plan", "--format=srun", *flags).stdout
    assert "mask_cpu:0x30,0xc0" in rankpin("script", "--native", *flags, "true").stdout
