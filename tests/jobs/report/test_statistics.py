import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankpin.jobs.report.statistics import Contrast, estimate_speedups, t_bound


@pytest.mark.parametrize(
    ("level", "freedom", "tabled"),
    [(0.05, 1, 12.706), (0.05, 2, 4.303), (0.05, 5, 2.571), (0.01, 4, 4.604), (0.001, 120, 3.373)],
)
def test_t_bound_matches_the_tables(level, freedom, tabled):
    assert t_bound(level, freedom) == pytest.approx(tabled, abs=5e-4)


def test_a_lone_contrast_gets_students_interval():
    (speedup,) = estimate_speedups([Contrast.paired([0.10, 0.12, 0.14])])
    margin = 4.3027 * 0.02 / math.sqrt(3)
    assert speedup.ratio == pytest.approx(math.exp(0.12))
    assert speedup.interval == pytest.approx([math.exp(0.12 + s * margin) for s in (-1, 1)], 1e-5)


def test_two_samples_pool_their_variances():
    assert Contrast.between([1, 3], [4, 6, 8]) == pytest.approx((4, 10 / 3, 1 / 2 + 1 / 3, 3))


def test_one_repeat_has_no_interval_whatever_its_neighbours():
    lone, *_ = estimate_speedups(
        [Contrast.paired([1.0]), *[Contrast.paired([0.1, 0.11, 0.12])] * 5]
    )
    assert (lone.interval, lone.faster, lone.slower) == (None, False, False)


def test_rounded_figures_do_not_make_a_trifle_certain():
    (speedup,) = estimate_speedups([Contrast.paired([1e-4] * 3)])
    assert not speedup.faster


def test_a_choice_among_many_widens_the_interval():
    contrast = Contrast.paired([0.05, 0.06, 0.07])
    assert estimate_speedups([contrast])[0].faster
    assert not estimate_speedups([contrast], chosen_from=100)[0].faster


@pytest.mark.parametrize("unlikeness", [0, 0.5, 1.5])
def test_intervals_cover_the_truth_however_unlike_the_noises(unlikeness):
    rng = random.Random(1)
    noises = [0.01 * rng.lognormvariate(0, unlikeness) for _ in range(3000)]
    contrasts = [Contrast.paired([rng.gauss(1, noise) for _ in range(3)]) for noise in noises]
    covered = [
        low < math.e < high
        for low, high in (each.interval for each in estimate_speedups(contrasts))
    ]
    assert 0.93 < sum(covered) / len(covered) < 0.98


@given(st.lists(st.lists(st.floats(-700, 700), min_size=2, max_size=5), min_size=1, max_size=8))
def test_intervals_are_finite_hold_their_ratio_and_mirror(samples):
    ahead = estimate_speedups([Contrast.paired(each) for each in samples])
    behind = estimate_speedups([Contrast.paired([-value for value in each]) for each in samples])
    for one, other in zip(ahead, behind, strict=True):
        assert 0 < one.interval[0] <= one.ratio <= one.interval[1] < math.inf
        assert one.inverse().interval == pytest.approx(other.interval)
