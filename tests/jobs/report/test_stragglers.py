import random
from dataclasses import replace

import pytest

from tests.jobs.report.sweeps import noisy, point, record, report_of


def launches(lags, nodes=4, ranks=4, repeats=3, noise=0.01, seed=0, size=1, **fields):
    """`lags` says how much longer some ranks take, in all repeats or as a list by repeat."""
    rng = random.Random(seed)

    def seconds(rank, repeat):
        lag = lags.get(rank, 1)
        return noisy(rng, lag[repeat] if isinstance(lag, list) else lag, noise, count=1)

    swept = point(nodes=nodes, ranks=ranks, size=size)
    return [
        record(swept, repeat, lambda rank, repeat=repeat: seconds(rank, repeat), **fields)
        for repeat in range(repeats)
    ]


def named(records):
    return [straggler.name for straggler in report_of(records).stragglers]


@pytest.mark.parametrize("repeats", [1, 3])
def test_names_a_slow_gpu_with_its_rank_and_host(repeats):
    records = launches({6: 1.25}, repeats=repeats, gpus=True)
    (straggler,) = report_of(records).stragglers
    assert straggler.name == "rank 6 on node01, GPU 0000:03:00.0"
    assert straggler.speed.ratio == pytest.approx(0.8, abs=0.025)


def test_a_large_lag_within_noise_is_mentioned_but_not_named_a_straggler():
    report = report_of(launches({1: [1.05, 1.25, 1.5]}, nodes=1, ranks=2, noise=0))
    assert report.stragglers == []
    assert report.conclusion.details[0].startswith(
        "Rank 1 on node00 was 20.2% slower than the median"
    )
    assert len(report_of(launches({})).conclusion.details) == 1


def test_a_node_whose_ranks_all_lag_is_named_once():
    assert named(launches(dict.fromkeys(range(8, 12), 1.2))) == ["node node02"]


@pytest.mark.parametrize(
    ("nodes", "ranks", "slow", "name"),
    [(1, 2, [1], "rank 1 on node00"), (2, 1, [0], "node node00"), (2, 2, [2, 3], "node node01")],
)
def test_the_slower_of_two_is_told(nodes, ranks, slow, name):
    assert named(launches(dict.fromkeys(slow, 1.3), nodes, ranks)) == [name]


def test_one_bad_launch_or_a_small_lag_makes_no_straggler():
    assert named(launches({3: [1, 1.6, 1], 5: 1.03}, noise=0.003)) == []


@pytest.mark.parametrize(("nodes", "ranks", "repeats"), [(1, 2, 3), (4, 4, 3), (8, 4, 1)])
def test_noise_rarely_makes_a_straggler(nodes, ranks, repeats):
    sweeps = (launches({}, nodes, ranks, repeats, noise=0.05, seed=seed) for seed in range(100))
    assert sum(bool(named(records)) for records in sweeps) <= 8


def test_a_straggler_of_several_points_is_named_at_its_worst_with_its_symptoms():
    def throttled(each):
        ranks = list(each.ranks)
        gpu = replace(ranks[2].gpu, sm_clock_mhz=1200, throttling=("thermal",))
        ranks[2] = replace(ranks[2], gpu=gpu)
        return replace(each, ranks=tuple(ranks))

    records = launches({2: 1.2}, gpus=True) + launches({2: 1.5}, size=2, gpus=True)
    (straggler,) = report_of(list(map(throttled, records))).stragglers
    assert (straggler.points, straggler.row.parameters["size"]) == (2, 2)
    assert straggler.symptoms == "throttled (thermal), 1,200 MHz beside the usual 1,755"


def test_ranks_that_took_no_part_are_passed_over():
    records = [record(point(ranks=3), r, lambda rank: [1] * (rank == 0)) for r in range(3)]
    assert report_of(records).rank_speeds == []


@pytest.mark.parametrize(
    ("records", "headline"),
    [
        (launches({6: 2}, noise=0), "1 straggler: rank 6 on node01 is 50.0% slower"),
        (launches({}), "No rank or node lags beyond noise"),
        (launches({1: 2}, nodes=1, ranks=2, repeats=1), "Measured 1 point"),
    ],
)
def test_a_sweep_of_one_placement_leads_with_its_stragglers(records, headline):
    assert report_of(records).conclusion.headline.startswith(headline)
