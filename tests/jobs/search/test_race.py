import json
import random

import pytest

from rankpin.jobs.report.page.render import to_html
from rankpin.jobs.search.race import Limits, most_runs
from rankpin.jobs.sweep.folder import Folder
from rankpin.jobs.sweep.search_state import SearchState
from tests.jobs.report.sweeps import point, repeated, save
from tests.jobs.search.simulation import accuracy, false_gain_rate, search, winner


@pytest.fixture
def rng():
    return random.Random(0)


@pytest.mark.parametrize(("candidates", "trials"), [(20, 150), (60, 30), (200, 10)])
def test_finds_the_best_in_half_the_runs_of_a_five_repeat_sweep(candidates, trials):
    good, runs_for_each = accuracy(trials, candidates)
    assert good >= 0.9
    assert runs_for_each <= 2.5


def test_rarely_claims_a_gain_among_equal_candidates():
    assert false_gain_rate(300, 20) <= 0.05


@pytest.mark.parametrize("candidates", [2, 3, 7, 19])
def test_a_small_field_keeps_to_the_bound_that_the_dry_run_states(rng, candidates):
    assert search([1] * candidates, rng).sweep.runs <= most_runs(candidates)


def test_the_gain_comes_from_fresh_runs_and_ties_are_named(rng):
    report = search([0.8, 0.5, 1, 0.999, 0.6], rng, noise=0.01)
    (ranking,), state = report.rankings, report.sweep.search
    assert [record.repeat for record in ranking.best.records] == list(state.final)
    default, unbound = report.rows[:2]
    for baseline, gain in ((default, 1.25), (unbound, 2)):
        low, high = ranking.speedups[baseline].interval
        assert 0.95 * gain < low < gain < high < 1.05 * gain
    assert {ranking.best, *ranking.standing_as("tied")} == set(report.rows[2:4])
    assert len(report.rows[4].records) == 1
    assert report.summary.headline.startswith("The fastest configuration is 1 rank, placement cand")
    assert "faster than the default plan" in report.summary.details[0]


def test_its_page_gives_no_advice_that_is_for_sweeps(rng):
    page = to_html(search([0.8, 0.5, 1, 0.6], rng, fails=lambda index, _: index == 3))
    assert all(text in page for text in ("faster than the default plan", "Candidates set aside"))
    assert not any(text in page for text in ("`", "PROGRAM", "What placement was worth"))


def test_says_so_when_the_default_is_the_best(rng):
    summary = search([1, 0.5, 0.7], rng).summary
    assert summary.headline.startswith("No candidate beat the default plan, ")


def test_noise_that_hides_the_answer_is_the_headline(rng):
    headlines = [search([1] * 5, rng, noise=0.25).summary.headline for _ in range(20)]
    assert headlines.count("Noise is too large to tell the fastest configuration") >= 17


def test_a_winner_that_fails_afresh_gives_way_to_the_next(rng):
    report = search([0.5, 0.5, 1, 0.9], rng, fails=lambda index, repeat: index == 2 and repeat > 10)
    assert winner(report) == 3
    assert "1 set aside after failing" in report.summary.details[-1]


def test_goes_on_without_baselines_that_the_program_refuses(rng):
    report = search([1, 1, 0.5, 0.9], rng, fails=lambda index, repeat: index < 2)
    assert winner(report) == 3
    assert "no gain to state over the default plan" in report.summary.details[0]
    assert search([1] * 3, rng, fails=lambda *_: True).summary.verdict == "unknown"


@pytest.mark.parametrize("budget", [1, 3, 10, 40])
def test_keeps_within_its_budget_and_says_that_it_ran_out(rng, budget):
    report = search([0.5 + index / 200 for index in range(100)], rng, limits=Limits(budget))
    assert report.sweep.runs <= budget
    assert report.sweep.search.ended == "out-of-time"
    assert "not run" in report.summary.details[-2]
    assert (report.summary.verdict == "best") == (budget == 40)


@pytest.mark.parametrize(
    ("ended", "said"), [(None, "is unfinished"), ("out-of-time", "ran out of budget")]
)
def test_the_status_of_a_search_whose_candidates_all_ran(rankpin, tmp_path, ended, said):
    save(tmp_path, repeated(point(), [1, 1]))
    Folder(tmp_path).write_manifest("s", 10, [point()], search=SearchState((), ended=ended))
    assert f"After 2 runs, the search {said}.\n" in rankpin("sweep", tmp_path, "--status").stdout
    assert json.loads(rankpin("sweep", tmp_path, "--status", "--json").stdout)["ended"] == ended


def test_under_a_headline_of_noise_the_gains_say_whose_they_are(rng):
    summary = search([0.1, 0.1, *[1] * 6], rng, noise=0.2).summary
    assert summary.verdict == "noise"
    assert summary.details[1].startswith("The highest ranked is 1 rank, placement candidate")
    assert summary.details[2].startswith("It is ")
