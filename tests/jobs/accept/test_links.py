"""The schedule of pair tests, on a made-up network."""

import itertools
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankpin.jobs.accept import links
from rankpin.jobs.accept.results import PairResult
from rankpin.jobs.accept.verdicts import Criteria
from tests.jobs.accept.fleets import judged, node, settings_of

FAST, SLOW = 20e9, 2e9


def run(count, rate, mode="nodes"):
    """`rate` is given a pair and how many pairs run beside it. Returns the verdicts and rounds."""
    nodes, results, rounds = [node(f"n{i}", gpus=0) for i in range(count)], [], []
    hosts, criteria = [each.host for each in nodes], Criteria.of(settings_of(nodes))

    def test(pairs):
        assert max(Counter(host for pair in pairs for host in pair.hosts).values()) == 1
        rounds.append(pairs[0].stage)
        for pair in pairs:
            measured = rate(set(pair.hosts), len(pairs) - 1)
            results.append(PairResult(pair, measured, None if measured else "no result after 9 s"))

    while pairs := links.next_round(hosts, results, mode == "pairs"):
        test(pairs)
    while pair := links.next_retest(hosts, results, criteria.least_link_rate(results)):
        test([pair])
    rejected = judged(nodes, results, links=mode).rejected
    return {each.host: each.verdict for each in rejected}, rounds


@pytest.mark.parametrize("count", range(2, 12))
def test_a_tournament_has_every_pair_once_in_the_fewest_rounds(count):
    hosts = [f"n{i}" for i in range(count)]
    rounds = list(links.tournament(hosts))
    assert len(rounds) == (count if count % 2 else count - 1)
    pairs = Counter(frozenset(pair) for pairs in rounds for pair in pairs)
    assert pairs == Counter(map(frozenset, itertools.combinations(hosts, 2)))


@settings(max_examples=60)
@given(st.integers(3, 24), st.data(), st.sampled_from([SLOW, None]))
def test_bad_nodes_and_no_others_are_named(count, data, rate):
    numbers = st.sets(st.integers(0, count - 1), max_size=max(1, count // 4))
    bad = {f"n{number}" for number in data.draw(numbers)}
    rejected, rounds = run(count, lambda pair, _: rate if pair & bad else FAST)
    assert rejected == dict.fromkeys(bad, "fail" if rate else "untested")
    assert len(rounds) - rounds.count("alone") == (3 if count == 3 else 2)


@pytest.mark.parametrize("rate", [SLOW, None])
@pytest.mark.parametrize("bad", [{"n0", "n1"}, {"n2", "n7"}, {"n0", "n5"}])
def test_any_bad_pair_is_found_on_request(bad, rate):
    rejected, rounds = run(8, lambda pair, _: rate if pair == bad else FAST, "pairs")
    assert rejected == dict.fromkeys(bad, "fail")
    assert len(rounds) - rounds.count("alone") == 7


def test_a_node_that_is_slow_only_beside_other_traffic_is_cleared_alone():
    rejected, rounds = run(8, lambda pair, others: SLOW if "n3" in pair and others else FAST)
    assert not rejected
    assert "alone" in rounds


def test_a_node_that_dies_between_rounds_costs_only_its_own_verdict():
    turns = itertools.count()
    rejected, _ = run(8, lambda pair, _: None if "n3" in pair and next(turns) else FAST)
    assert rejected == {"n3": "untested"}


def test_where_no_pair_works_no_node_passes():
    assert set(run(4, lambda *_: None)[0].values()) == {"untested"}
