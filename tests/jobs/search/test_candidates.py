"""The candidates that `rankpin search --dry-run` derives from a node."""

import json

import pytest

from rankpin.jobs.exec.arguments import ExecArgs
from rankpin.jobs.search.layouts import LayoutSpace
from rankpin.mapper import Request, load_node, plan

SMALL = "package:2 numa:1 core:4 pu:2"


@pytest.fixture
def candidates(rankpin):
    def run(*arguments, node=("--topology", SMALL)):
        done = rankpin("search", "--dry-run", "--json", *node, *arguments)
        assert done.returncode == 0, done.stderr
        return [each["parameters"] | each for each in json.loads(done.stdout)["points"]]

    return run


@pytest.mark.parametrize("site", ["perlmutter", "lumi-g"])
def test_none_oversubscribes_and_no_two_have_the_same_plan(site):
    node = load_node(site=site)
    layouts, plans = LayoutSpace(node, Request(), has_mps=True).layouts(), set()
    for layout in layouts:
        request = ExecArgs.parse([*layout.placement.arguments, "--", "true"]).request
        made = plan(node, request, ranks=layout.ranks, threads_per_rank=layout.threads)
        cpus = [cpu for rank in made.ranks for cpu in rank.cpus]
        assert len(cpus) == len(set(cpus))
        assert all(rank.threads <= len(rank.cpus) for rank in made.ranks)
        plans.add((json.dumps(made.to_json()["ranks"]), request.mps))
    assert 10 <= len(plans) == len(layouts) <= 100
    assert {layout.ranks % len(node.gpus) for layout in layouts} == {0}
    shared = {layout.ranks > len(node.gpus) for layout in layouts if "mps" in layout.placement.name}
    assert shared == ({True} if site == "perlmutter" else set())


def test_ranks_threads_smt_memory_and_pinning_are_tried(candidates):
    found = candidates("--", "true")
    default, unbound = (each for each in found if each["baseline"])
    assert [(b["ranks_per_node"], b["threads"], b["placement"]) for b in (default, unbound)] == [
        (2, 4, "auto"),
        (2, 4, "none"),
    ]
    assert {each["ranks_per_node"] for each in found} == {1, 2, 4, 8}
    assert {each["threads"] for each in found if each["ranks_per_node"] == 2} == {2, 4, 8}
    assert any("pin-threads=yes" in each["placement"] for each in found)
    # On one core, pinning one thread changes nothing.
    assert [e["placement"] for e in found if (e["ranks_per_node"], e["threads"]) == (8, 1)] == [
        "auto"
    ]


def test_what_the_user_fixes_is_not_searched(candidates):
    found = candidates(
        "--ranks-per-node", "4,99", "--smt", "1", "--pin-threads", "no", "--", "true"
    )
    assert [(each["ranks_per_node"], each["threads"], each["placement"]) for each in found] == [
        (4, 2, "auto"),
        (4, 2, "none"),
        (4, 1, "auto"),
    ]


def test_varied_values_fill_a_placeholder_or_set_a_variable(candidates):
    varied = ["--vary=BLOCK=64", "--vary=BLOCK=128", "--vary=UCX_TLS=rc,sm", "--vary=UCX_TLS=tcp"]
    found = candidates("--ranks-per-node=8", "--smt=1", *varied, "--", "true", "-b{BLOCK}")
    assert [(each["BLOCK"], each["env.UCX_TLS"], each["baseline"]) for each in found] == [
        *[(64, "rc,sm", True)] * 2,
        *[(64, "tcp", False), (128, "rc,sm", False), (128, "tcp", False)],
    ]


def test_a_varied_thread_count_never_oversubscribes(candidates):
    found = candidates("--vary=OMP_NUM_THREADS=2", "--vary=OMP_NUM_THREADS=16", "--", "true")
    assert all(str(each["threads"]) == each["env.OMP_NUM_THREADS"] for each in found)
    assert max(each["ranks_per_node"] * each["threads"] for each in found) == 16


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        (["--ranks-per-node=4,99"], "left out 99 ranks a node, which would not fit"),
        (
            ["--vary=OMP_NUM_THREADS=2", "--vary=OMP_NUM_THREADS=32"],
            "left out OMP_NUM_THREADS=32, which would not fit",
        ),
        (
            ["--vary=skin=1"],
            "the command has no {skin}, so skin is varied as an environment variable",
        ),
    ],
)
def test_says_what_will_not_be_tried_as_it_was_asked(rankpin, flags, warning):
    done = rankpin("search", "--dry-run", "--topology", SMALL, *flags, "--", "true")
    assert done.stderr == f"rankpin: {warning}\n"


def test_a_dry_run_states_the_cost_and_writes_nothing(rankpin, tmp_path):
    flags = ["--budget", "25m", "-N", "4", "--site", "perlmutter", "--out", tmp_path / "out"]
    printed = rankpin("search", "--dry-run", *flags, "--", "true").stdout
    assert "within 1,500 s, at most 2.00 node-hours if submitted" in printed
    assert "#SBATCH --gpus-per-node=4\n" in printed
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--pattern", "(x)"], "add --better higher or --better lower"),
        (["--better", "higher"], "need --pattern"),
        (["--pattern", "x", "--better", "higher"], "--pattern: needs one group"),
        (["--vary", "BLOCK"], "--vary takes NAME=VALUE"),
        (["--vary", "threads=2"], "chooses threads itself"),
        (["--budget", "soon"], "--budget: expected a time"),
        (["--ranks-per-node", "0"], "counts from 1 up"),
        (["--ranks-per-node", "99"], "would oversubscribe"),
        (["--cutoff", "0.5"], "a factor from 1 up"),
        (["--directive", "nodes=4"], "sets --nodes itself"),
        (["--input", "../up=x"], "a name within the run's directory"),
        (["--input", "absent.in"], "the input 'absent.in' is not there"),
        (["--setup", "a; b"], "no shell reads this"),
        ([f"--vary={name}={n}" for name in "ABCD" for n in range(9)], "over 5,000 candidates"),
        (["--", "/usr/bin/mpirun", "-np", "4"], "starts the ranks itself"),
        (["--input", "{casee}.in"], "--input: unknown placeholder 'casee'"),
        (["--pattern=(x)", "--better=lower", "--file={rank}.log"], "unknown placeholder 'rank'"),
        (["--", "srun"], "starts the ranks itself"),
        (["--", "A=1"], "give --vary A=1"),
        (["true", "{sizee}"], "unknown placeholder 'sizee'"),
    ],
)
def test_bad_input_gets_one_message(rankpin, arguments, message):
    done = rankpin("search", "--dry-run", "--topology", SMALL, *arguments, "true")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr
