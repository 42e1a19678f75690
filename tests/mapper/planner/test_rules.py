"""The six placement rules, on generated nodes and on real ones."""

import json
import math
import random
import runpy
from collections import Counter
from dataclasses import replace

import pytest

from rankpin.mapper import Node, Plan, plan
from rankpin.mapper.planner.explaining import explain
from rankpin.mapper.request import Request
from rankpin.mapper.topology.narrowing import narrow
from tests.mapper.nodes import CORPUS, cpus_of, described, generated, gpus_of, nvidia, real
from tests.prerequisites import SHARED

SEEDS = range(60)


def cores(node, cpus):
    return {node.core_of[cpu] for cpu in cpus}


def check_only_given_resources(node, ranks):
    memories = {numa.index for numa in node.numa if numa.kind == "dram"}
    for rank in ranks:
        assert len(cores(node, rank.cpus)) == len(rank.cpus) == rank.threads > 0
        assert node.cpus.issuperset(rank.cpus)
        assert memories.issuperset(rank.memory.nodes)
        assert memories.intersection(node.domains_of(rank.cpus)) <= set(rank.memory.nodes)


def check_gpus_dealt_evenly(node, ranks):
    users = Counter(gpu.index for rank in ranks for gpu in rank.gpus)
    assert set(users) == {gpu.index for gpu in node.gpus}
    if users:
        assert users.total() == max(len(ranks), len(node.gpus))
        for shares in (list(users.values()), [len(rank.gpus) for rank in ranks]):
            assert 1 <= min(shares) >= max(shares) - 1
        firsts = [rank.gpus[0].index for rank in ranks]
        assert firsts == sorted(firsts)


def check_no_needless_sharing(node, ranks):
    users = Counter(core for rank in ranks for core in cores(node, rank.cpus))
    assert max(users.values()) == math.ceil(len(ranks) / len(node.cores))
    assert len(ranks) <= len(node.cores) or len(users) == len(node.cores)


def check_beside_gpus(node, ranks):
    localities = [[node.gpus[gpu.index].cpus & node.cpus for gpu in rank.gpus] for rank in ranks]
    for rank, own in zip(ranks, localities, strict=True):
        if any(own) and all(local.isdisjoint(rank.cpus) for local in own):
            local = max(own, key=len)
            neighbours = [
                r
                for r, theirs in zip(ranks, localities, strict=True)
                if any(h & local for h in theirs)
            ]
            assert cores(node, local) <= cores(node, (cpu for r in neighbours for cpu in r.cpus))


def check_packages_whole_or_single(node, ranks):
    for rank in ranks:
        if len(packages := node.packages_of(rank.cpus)) > 1:
            assert cores(node, rank.cpus) == {c for c in node.cores if c.package in packages}
    assert len(ranks) > 1 or len(ranks[0].cpus) == len(node.cores)


@pytest.mark.parametrize("seed", SEEDS)
def test_rules_hold_on_generated_nodes(seed):
    node = generated(seed)
    gpus = len(node.gpus)
    for count in {
        1,
        2,
        3,
        gpus or 4,
        2 * gpus + 1,
        len(node.cores),
        random.Random(seed).randint(1, 40),
    }:
        ranks = plan(node, ranks=count).ranks
        assert [rank.rank for rank in ranks] == list(range(count))
        check_only_given_resources(node, ranks)
        check_gpus_dealt_evenly(node, ranks)
        check_no_needless_sharing(node, ranks)
        check_beside_gpus(node, ranks)
        check_packages_whole_or_single(node, ranks)


@pytest.mark.parametrize("seed", SEEDS)
def test_smallest_rank_is_the_largest_possible_without_gpus(seed):
    node = generated(seed)
    packages = Counter(core.package for core in node.cores).values()
    domains = Counter(core.numa for core in node.cores).values()
    count = random.Random(seed).randint(len(packages), len(node.cores))
    best = max(size for size in range(1, 999) if sum(p // size for p in packages) >= count)
    ranks = plan(node, ranks=count, gpus_per_rank=0).ranks
    assert min(len(rank.cpus) for rank in ranks) >= best
    if count > len(packages) and all(d % best == 0 for d in domains):
        assert all(len(node.domains_of(rank.cpus)) == 1 for rank in ranks)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_mix_of_options_is_met_explained_and_stored(seed):
    node, dice = generated(seed), random.Random(seed)
    count = dice.randint(1, min(12, len(node.cores)))
    each = dice.choice([None, dice.randint(1, len(node.cores) // count)])
    request = Request(
        ranks=count,
        cores_per_rank=each,
        equal=dice.random() < 0.3,
        all_gpus_visible=dice.random() < 0.3,
        order=dice.choice(["gpu", "cpu"]),
        policy=dice.choice(["auto", "auto", "remote"]),
        memory=dice.choice(["auto", "bind", "interleave", "none"]),
    )
    placed = plan(node, request)
    check_no_needless_sharing(node, placed.ranks)
    if each or request.equal:
        assert {len(rank.cpus) for rank in placed.ranks} == {each or len(placed.ranks[0].cpus)}
    assert all(explain(node, request, placed))
    assert Plan.from_json(json.loads(json.dumps(placed.to_json()))) == placed
    assert plan(Node.from_json(json.loads(json.dumps(node.to_json()))), request) == placed


@pytest.mark.parametrize(
    ("shape", "count", "expected"),
    [
        ({"cores": 24, "l3": 3}, 5, ["0-3", "4-7", "8-11", "12-15", "16-23"]),
        ({"cores": 24, "l3": 3}, 2, ["0-11", "12-23"]),
        ({"cores": 32, "numa": 4}, 2, ["0-15", "16-31"]),
        ({"cores": 16, "packages": 4}, 2, ["0-3,12-15", "4-11"]),
        ({"cores": 16, "numa": 2, "gpus": nvidia(numa=[1])}, 2, ["0-7", "8-15"]),
        ({"cores": 16, "packages": 2, "gpus": nvidia(numa=[1, 1])}, 2, ["8-11", "12-15"]),
        ({"cores": 16, "numa": 2, "gpus": nvidia(numa=[1, 1])}, 2, ["0-3,8-11", "4-7,12-15"]),
        ({"cores": 2, "smt": 2}, 4, ["0", "2", "1", "3"]),
    ],
)
def test_what_the_rules_trade(shape, count, expected):
    assert cpus_of(plan(described(**shape), ranks=count)) == expected


def test_a_larger_neighbour_does_not_lure_a_rank_from_its_gpu():
    node = described(cores=16, packages=2, numa=4, reserved="0-1,8,12", gpus=nvidia(numa=[0, 2, 3]))
    assert cpus_of(plan(node))[0] == "2-7"


def test_a_rank_with_gpus_in_two_domains_keeps_both():
    node = described(cores=24, numa=3, gpus=nvidia(numa=[0, 1, 2]))
    assert cpus_of(plan(node, ranks=2)) == ["0-15", "16-23"]


def test_a_gpu_whose_place_is_unknown_draws_no_rank_from_its_other_gpu():
    node = described(cores=8, packages=2, reserved="0", gpus=nvidia(numa=[0, 0, 1, 1]))
    lost = (replace(gpu, cpus=frozenset()) for gpu in node.gpus[1:])
    placed = plan(replace(node, gpus=(node.gpus[0], *lost)), ranks=2)
    assert cpus_of(placed) == ["1-3", "4-7"]
    assert placed.notes == ("the topology names no CPU near GPUs 1-3",)


def test_ranks_that_leave_a_full_package_are_those_whose_own_domain_is_full():
    node = described(cores=8, packages=2, numa=4, gpus=nvidia(numa=[0, 1, 0, 1, 1, 0, 1, 1]))
    for count in range(5, 9):
        check_beside_gpus(node, plan(node, ranks=count).ranks)


def test_a_rank_with_a_narrow_place_is_seated_before_one_with_a_wide_place():
    node = described(cores=4, packages=2, numa=4, gpus=nvidia(numa=[0, 0, 1]))
    wide = replace(node.gpus[0], cpus=frozenset({0, 1}))
    placed = plan(replace(node, gpus=(wide, *node.gpus[1:])))
    assert cpus_of(placed) == ["2", "0", "1"]


@pytest.mark.parametrize(("seed", "count"), [(34, 6), (118, 16), (294, 9), (394, 8)])
def test_ranks_that_must_share_cores_do_so_beside_their_gpus(seed, count):
    node = generated(seed)
    for rank in plan(node, ranks=count).ranks:
        places = [node.gpus[gpu.index].cpus & node.cpus for gpu in rank.gpus]
        assert not any(places) or any(place.intersection(rank.cpus) for place in places)


def test_only_a_demanded_size_makes_a_rank_straddle_packages_and_the_plan_says_so():
    node = described(cores=36, packages=2)
    assert cpus_of(plan(node, cores_per_rank=10)) == ["0-9", "18-27"]
    assert "parts of several packages for rank 1" in plan(node, ranks=3, cores_per_rank=10).notes


def test_a_rank_with_memory_of_its_own_borrows_none():
    node = narrow(described(cores=8, packages=2, numa=4), mems=[0, 1, 3])
    distant = [replace(numa, distances=(20, 11, 10, 30)) for numa in node.numa]
    assert plan(replace(node, numa=tuple(distant)), ranks=2).ranks[1].memory.nodes == (3,)


@pytest.mark.needs("shared")
def test_tioga():
    placed = plan(real("tioga-mi250x"), ranks=8)
    assert gpus_of(placed) == list("01234567")
    assert [rank.cpus[0] for rank in placed.ranks] == [48, 56, 16, 24, 0, 8, 32, 40]


@pytest.mark.needs("shared")
def test_fast_cores_are_shared_evenly():
    node = real("dgx-spark-gb10")
    ranks = plan(node, ranks=4).ranks
    assert {sum(not node.core_of[cpu].little for cpu in rank.cpus) for rank in ranks} == {2, 3}
    ranks = plan(node, ranks=4, cores_per_rank=2).ranks
    assert not any(node.core_of[cpu].little for rank in ranks for cpu in rank.cpus)


@pytest.mark.needs("shared")
def test_no_faulty_plan_and_no_rank_smaller_than_under_mpibind(capsys):
    """The independent judge, asking in process; tests/cli/test_plan.py runs it as a program."""
    checker = runpy.run_path(str(SHARED / "tools/check_plans.py"))["judge"].__globals__
    checker["ask_rankpin"] = lambda _, path, n: plan(real(path.stem), ranks=n).to_json()["ranks"]
    cases = checker["read_cases"](CORPUS / "mpibind-plans.jsonl")
    assert checker["judge"](CORPUS, cases, "rankpin"), capsys.readouterr().out
    assert capsys.readouterr().out.startswith(f"0 of {len(cases)} plans faulty")
