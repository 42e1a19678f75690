"""Unlike ranks, planned together under the six rules."""

import random

import pytest

from rankpin.mapper import Group, RankpinError, plan
from tests.mapper.nodes import cpus_of, described, generated, gpus_of, nvidia, site
from tests.mapper.planner import test_rules as rules

NO_GPU = {"gpus_per_rank": "none"}
SERVER = Group(1, NO_GPU | {"cores_per_rank": 1})
NODE = described(packages=2, numa=4, cores=32, gpus=nvidia(numa=[2, 3, 0, 1]))


def away_from_gpus(node, ranks):
    local = [(rank, node.gpus[gpu.index].cpus) for rank in ranks for gpu in rank.gpus]
    return sum(cpus.isdisjoint(rank.cpus) for rank, cpus in local)


@pytest.mark.parametrize("seed", range(40))
def test_rules_hold_for_gpu_ranks_with_helpers(seed):
    node, dice = generated(seed), random.Random(seed)
    count, helpers = max(len(node.gpus), 1) * dice.choice((1, 1, 2)), dice.randint(1, 3)
    each = dice.choice((None, 1, 1, 2))
    if count + helpers * (each or 1) > len(node.cores):
        each = None
    groups = [Group(count), Group(helpers, NO_GPU | {"cores_per_rank": each})]
    ranks = plan(node, groups=groups).ranks
    rules.check_only_given_resources(node, ranks)
    rules.check_gpus_dealt_evenly(node, ranks[:count])
    assert not any(rank.gpus for rank in ranks[count:])
    if len(ranks) <= len(node.cores):
        rules.check_no_needless_sharing(node, ranks)
    else:
        assert len(rules.cores(node, (cpu for r in ranks for cpu in r.cpus))) == len(node.cores)
    if each:
        assert [len(rank.cpus) for rank in ranks[count:]] == [each] * helpers
    if len(node.cores) >= 2 * len(ranks) + helpers:
        assert away_from_gpus(node, ranks) <= away_from_gpus(node, plan(node, ranks=count).ranks)


@pytest.mark.parametrize("seed", range(20))
def test_groups_without_options_get_the_plain_plan(seed):
    node = generated(seed)
    grouped, plain = plan(node, groups=[Group(2), Group(3)]), plan(node, ranks=5)
    assert gpus_of(grouped) == gpus_of(plain)
    assert sorted(len(r.cpus) for r in grouped.ranks) == sorted(len(r.cpus) for r in plain.ranks)


def test_a_server_costs_one_rank_one_core():
    placed = plan(site("lumi-g"), groups=[Group(8), SERVER])
    assert cpus_of(placed) == [
        *["49-55", "57-63", "17-23", "25-31", "1-6", "9-15", "33-39", "41-47"],
        "7",
    ]


def test_a_server_takes_a_core_that_costs_the_smallest_rank_nothing():
    placed = plan(NODE, cpus="0-27,29-31", groups=[SERVER, Group(4)])
    assert gpus_of(placed) == ["", "0", "1", "2", "3"]
    assert sorted(len(rank.cpus) for rank in placed.ranks) == [1, 7, 7, 8, 8]


def test_each_group_has_its_own_options():
    own = NO_GPU | {"cpus": "0-3", "memory": "interleave", "threads_per_rank": 2}
    *model, server = plan(NODE, memory="bind", groups=[Group(4), Group(1, own)]).ranks
    assert (server.cpus, server.threads, server.memory.policy) == ((0, 1, 2, 3), 2, "interleave")
    assert {rank.memory.policy for rank in model} == {"bind"}


def test_counted_gpus_are_set_aside_and_the_rest_are_shared():
    placed = plan(NODE, groups=[Group(6), Group(1, {"gpus_per_rank": 1})])
    *shared, own = gpus_of(placed)
    assert (len(set(shared)), own in shared) == (3, False)
    assert any("--mps" in note for note in placed.notes)


def test_with_all_gpus_visible_a_rank_is_beside_the_device_of_its_local_rank():
    placed = plan(NODE, all_gpus_visible=True, groups=[SERVER, Group(4)])
    assert gpus_of(placed) == ["", "1", "2", "3", "0"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": [Group(1, {"cores_per_rank": 20})] * 2}, "needs 40 cores"),
        ({"groups": [Group(1, {"cores_per_rank": 32}), SERVER]}, "the other groups leave 0"),
        ({"groups": [Group(3, {"gpus_per_rank": 1}), Group(1, {"gpus_per_rank": 2})]}, "are 1 to"),
        ({"groups": [Group(4)], "ranks": 5}, "this node runs 5"),
        ({"groups": [Group(4)], "policy": "mpibind"}, "own policy"),
    ],
)
def test_what_cannot_be_met_is_refused(options, message):
    with pytest.raises(RankpinError, match=message):
        plan(NODE, **options)
