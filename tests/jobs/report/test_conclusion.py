import re
import shlex

import pytest

from tests.jobs.report.sweeps import LATENCY, command, point, repeated, report_of, study
from tests.jobs.report.trials import gain_rate


def test_names_the_best_placement_its_gain_and_its_command():
    report = report_of(study({"none": 1.25, "auto": 1, "remote": 1.5}))
    (case,) = report.cases
    low, high = case.gain.interval
    assert 1.15 < low < 1.25 < high < 1.35
    assert report.conclusion.verdict == "gain"
    assert report.conclusion.headline.startswith("auto is the best placement: 2")
    assert "faster than none (95% confidence interval +" in report.conclusion.headline
    assert report.conclusion.command == "rankpin run -N 1 -n 1 -- PROGRAM"


def test_equal_placements_make_no_difference_and_no_advice():
    conclusion = report_of(study({"auto": 1, "none": 1}, cases=4)).conclusion
    assert conclusion.headline == "Placement made no difference beyond noise"
    assert conclusion.command is None


def test_a_shorter_time_is_the_better():
    (case,) = report_of(study({"none": 2e-6, "auto": 1e-6}, metric=LATENCY)).cases
    assert (case.best.placement, case.gain.ratio) == ("auto", pytest.approx(2, rel=0.03))


def test_beating_only_the_remote_placement_is_no_gain():
    records = [
        *repeated(point(placement="auto"), [1.00, 0.99, 1.01]),
        *repeated(point(placement="none"), [1.01, 1.00, 1.00]),
        *repeated(point(placement="remote"), [1.50, 1.49, 1.52]),
    ]
    conclusion = report_of(records).conclusion
    assert conclusion.verdict == "no-gain"
    assert conclusion.headline.startswith("No placement beat unbound ranks beyond noise, but auto")
    assert "Within noise of auto: none." in conclusion.details


def test_says_so_when_binding_did_harm():
    conclusion = report_of(
        study({"auto": 1.3, "none": 1}, launch=("mpiexec", "-n", "1"))
    ).conclusion
    assert conclusion.headline.startswith("Unbound ranks did best")
    assert conclusion.command == "mpiexec -n 1 PROGRAM"


def test_the_unbound_command_keeps_the_thread_count():
    records = [
        *repeated(point(placement="auto", threads=4), [2, 2.01, 2]),
        *repeated(point(placement="none", threads=4), [1, 1, 1], launch=("srun",)),
    ]
    assert report_of(records).conclusion.command == "OMP_NUM_THREADS=4 srun PROGRAM"


def test_without_unbound_ranks_the_gain_is_over_the_nearest_beaten():
    (case,) = report_of(study({"remote": 2, "mpibind": 1.3, "auto": 1})).cases
    assert case.baseline.placement == "mpibind"


def test_drift_neither_hides_a_gain_nor_poses_as_one():
    def verdict(gain):
        records = [
            *repeated(point(placement="auto"), [1.001, 1.299, 1.6]),
            *repeated(point(placement="none"), [gain * each for each in (1, 1.3, 1.601)]),
        ]
        return report_of(records).conclusion.verdict

    assert (verdict(1.03), verdict(1)) == ("gain", "no-difference")


def test_one_repeat_claims_nothing():
    conclusion = report_of(study({"auto": 1, "none": 2}, repeats=1)).conclusion
    assert (conclusion.verdict, conclusion.command) == ("unknown", None)
    assert "Three repeats" in conclusion.details[0]


def test_one_placement_suggests_a_second():
    assert "placement: [auto, none]" in report_of(study({"auto": 1})).conclusion.details[0]


def test_the_surest_gain_leads():
    records = study({"auto": 1, "none": 1}, cases=3)
    records += repeated(point("copy", "auto"), [1, 1.01, 1]) + repeated(
        point("copy", "none"), [2] * 3
    )
    conclusion = report_of(records).conclusion
    assert conclusion.details[0].startswith("On copy:")
    assert conclusion.details[-1] == "Binding paid in 1 of 4 cases: auto led in 1."


def test_the_top_of_many_gains_comes_with_their_median():
    details = report_of(study({"auto": 1, "none": 1.1}, cases=200)).conclusion.details
    median = re.match(r"Their median gain is (\S+)%", details[-1])
    assert float(median[1]) == pytest.approx(10, abs=0.3)


def test_the_command_carries_the_whole_setting_and_the_users_own_program():
    config = {"nodes": 2, "ranks": 4, "threads": 3, "env": [("A", "x y; z")], "steps": 10}
    text = "./app --steps {steps} '$HOME'"
    records = [
        *repeated(command(text, placement="packed", **config), [1, 1.01, 1]),
        *repeated(command(text, placement="none", **config), [2, 2, 2.01]),
    ]
    assert shlex.split(report_of(records).conclusion.command) == [
        *["A=x y; z", "rankpin", "run", "-N", "2", "-n", "8", "--threads-per-rank", "3"],
        *["--cores-per-rank", "2", "--", "./app", "--steps", "10", "$HOME"],
    ]


@pytest.mark.parametrize("cases", [1, 4])
def test_rarely_claims_a_gain_that_is_not_there_and_finds_one_that_is(cases):
    assert gain_rate(200, cases, repeats=3, noise=0.01, gain=0) <= 0.08
    assert gain_rate(50, cases, repeats=3, noise=0.01, gain=0.1) >= 0.9
