import json
import random

import pytest

from rankpin.jobs.sweep.records import Record
from rankpin.kernels.workloads.metric import Metric
from tests.jobs.report.sweeps import LATENCY, command, noisy, point, record, repeated, save, study
from tests.jobs.report.trials import flag_rate, naming_rates


@pytest.fixture
def compared(rankpin, tmp_path):
    def run(before, after, *flags, **second):
        folders = save(tmp_path / "a", before), save(tmp_path / "b", after, **second)
        return rankpin("compare", *folders, *flags)

    return run


def verdicts(done):
    return [each["verdict"] for each in json.loads(done.stdout)["points"]]


@pytest.mark.parametrize(("points", "noise"), [(1, 0.01), (1, 0.05), (8, 0.02)])
def test_rarely_flags_equal_sweeps(points, noise):
    assert flag_rate(200, points, repeats=3, noise=noise, slowed=0) <= 0.05


@pytest.mark.parametrize(
    ("points", "slowed", "repeats", "noise"),
    [(1, 1, 3, 0.01), (8, 1, 3, 0.01), (8, 8, 3, 0.02), (1, 1, 10, 0.02)],
)
def test_flags_a_five_percent_slowdown_at_ordinary_noise(points, slowed, repeats, noise):
    assert flag_rate(100, points, repeats, noise, slowed) >= 0.88


def test_a_slowdown_too_faint_to_fail_is_still_named_and_few_others_are():
    slowed, others = naming_rates(100, points=8, repeats=3, noise=0.02)
    assert slowed >= 0.75
    assert others <= 0.075  # 5%, give or take three standard errors of 700


def test_a_suspect_point_passes_with_advice(compared):
    before, after = (repeated(point(), [s * 0.98, s, s * 1.02]) for s in (1, 1.04))
    done = compared(before, after)
    assert done.returncode == 0
    assert "1 suspect point may be slower" in done.stdout


def test_equal_sweeps_pass(compared):
    done = compared(study({"auto": 1}, cases=3), study({"auto": 1}, seed=1, cases=3))
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("No slowdown beyond noise: of 3 points, 3 same.")


def test_the_slower_point_comes_first_and_fails_the_run(compared):
    before, after = study({"auto": 1, "none": 1}), study({"auto": 0.8, "none": 1.25}, seed=1)
    done = compared(before, after, "--json")
    slower = json.loads(done.stdout)["points"][0]
    assert (done.returncode, verdicts(done)) == (1, ["slower", "faster"])
    assert slower["parameters"]["placement"] == "none"
    assert slower["interval"][0] < 0.8 < slower["interval"][1]


@pytest.mark.parametrize(("seconds", "status"), [(2e-6, 1), (0.5e-6, 0)])
def test_a_longer_time_is_a_slowdown(compared, seconds, status):
    before, after = (study({"auto": each}, metric=LATENCY) for each in (1e-6, seconds))
    assert compared(before, after).returncode == status


@pytest.mark.parametrize(("flags", "status"), [([], 0), (["1"], 1), (["0.5%"], 1), (["3"], 0)])
def test_a_certain_slowdown_below_the_threshold_passes(compared, flags, status):
    before, after = (study({"auto": each}, noise=0.001) for each in (1, 1.015))
    assert compared(before, after, *(f"--threshold={flag}" for flag in flags)).returncode == status


@pytest.mark.parametrize("text", ["nan", "-1", "100", "five"])
def test_a_senseless_threshold_is_refused(rankpin, text):
    done = rankpin("compare", "a", "b", f"--threshold={text}")
    assert (done.returncode, "is a percentage" in done.stderr) == (2, True)


def test_says_what_noise_could_hide(compared):
    done = compared(study({"auto": 1}, noise=0.1), study({"auto": 1}, noise=0.1))
    assert (done.returncode, "Noise could hide a slowdown of" in done.stdout) == (0, True)


def test_a_point_that_no_longer_runs_is_a_regression(compared):
    done = compared(repeated(point(), [1, 1, 1]), [Record(point(), 0, "failed")], "--json")
    assert (done.returncode, verdicts(done)) == (1, ["failed"])


def test_an_unfinished_sweep_does_not_pass(compared):
    before = study({"auto": 1, "none": 1})
    done = compared(before, before[:3], pending=[before[-1].point])
    assert (done.returncode, "1 unfinished point; resume it" in done.stderr) == (2, True)


def test_points_of_one_sweep_only_are_left_out_with_a_warning(compared):
    done = compared(study({"auto": 1, "none": 1}), study({"auto": 1, "remote": 9, "mpibind": 9}))
    assert done.returncode == 0
    assert [line.split()[3] for line in done.stderr.splitlines()] == ["1", "2"]


def test_unrelated_sweeps_are_refused(compared):
    done = compared(study({"auto": 1}), study({"none": 1}))
    assert (done.returncode, "run the same sweep file" in done.stderr) == (2, True)


@pytest.mark.parametrize(("seconds", "status"), [(1, 0), (1.2, 1)])
def test_single_launches_fall_back_on_their_samples_and_say_so(compared, seconds, status):
    rng = random.Random(0)
    before, after = (
        [record(point(), 0, lambda _, usual=usual: noisy(rng, usual, count=5))]
        for usual in (1, seconds)
    )
    done = compared(before, after)
    assert (done.returncode, "as a fallback" in done.stderr) == (status, True)


def test_a_point_whose_interval_says_nothing_is_not_called_the_same(compared):
    done = compared(repeated(point(), [1, 2]), repeated(point(), [2]), "--json")
    assert (done.returncode, verdicts(done)) == (2, ["unknown"])


def test_single_samples_cannot_be_judged(compared):
    done = compared(repeated(point(), [1]), repeated(point(), [2]))
    assert (done.returncode, "repeats: 3" in done.stderr) == (2, True)


@pytest.mark.parametrize(("before", "after", "status"), [(5, 0, 1), (0, 5, 0), (0, 0, 0)])
def test_a_figure_that_sinks_to_zero_is_a_slowdown(compared, before, after, status):
    sweeps = (repeated(command(), [each] * 3, metric=Metric("", True)) for each in (before, after))
    assert compared(*sweeps).returncode == status


def test_names_what_changed(compared):
    before = study({"auto": 1}, versions={"driver": "570", "mpi": "5"}, spack={"lock_hash": "abc"})
    after = study({"auto": 1}, versions={"driver": "580", "mpi": "5"}, gpus=True)
    changes = [line for line in compared(before, after).stdout.splitlines() if "from" in line]
    assert changes == [
        "GPU changed from none to H100.",
        "driver changed from 570 to 580.",
        "Spack lock changed from abc to none.",
    ]


def test_a_library_of_a_point_that_is_left_out_has_not_changed(compared):
    shared = repeated(command(), [1, 1.01, 0.99], versions={"kernel": "6"})
    own = repeated(point(), [1, 1, 1], versions={"blas": "0.3"}, gpus=True)
    assert json.loads(compared(shared + own, shared, "--json").stdout)["changed"] == {}


def test_an_interval_too_wide_to_mean_anything_is_not_called_the_same(compared):
    done = compared(repeated(point(), [1, 3, 9]), repeated(point(), [8, 1, 4]), "--json")
    assert verdicts(done) == ["unknown"]


def test_the_page_has_the_verdict_each_change_and_both_sweeps_software(compared, tmp_path):
    before = study({"auto": 1, "<b>": 1}, versions={"driver": "580"})
    after = study({"auto": 1.2, "<b>": 1}, versions={"driver": "590"})
    assert compared(before, after, "--html", tmp_path / "page.html").returncode == 1
    page = (tmp_path / "page.html").read_text()
    assert "<h1>B is worse than A: of 2 points, 1 slower, 1 same</h1>" in page
    assert "<td>driver</td><td>580</td><td>590</td>" in page
    assert (page.count("<svg"), "MiB, <b>" in page, "`" in page) == (1, False, False)
