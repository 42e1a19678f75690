import json
import subprocess

import pytest

from rankpin.common.idlist import format_ids
from rankpin.jobs.check.saved_plan import load_plan
from rankpin.mapper import plan
from tests.jobs.ranks import faults, run, verdict

pytestmark = pytest.mark.needs("linux")


@pytest.fixture
def start(probe):
    """Start the probe behind some command, and return its process id once it has spoken."""
    started = []

    def program(*before):
        started.append(subprocess.Popen([*map(str, before), probe, "60"], stdout=subprocess.PIPE))
        started[-1].stdout.readline()
        return started[-1].pid

    yield program
    for process in started:
        process.kill()
        process.communicate()


def as_rank(index):
    return ("env", f"RANKPIN_LOCAL_RANK={index}", "RANKPIN_LOCAL_SIZE=2")


@pytest.mark.needs("gcc")
def test_running_ranks_pass_until_one_is_moved(rankpin, crossed, start):
    pids = [start(*as_rank(index), *crossed.exec) for index in range(2)]
    check = ("check", crossed.flag, *(f"--pid={pid}" for pid in pids))
    right = rankpin(*check)
    assert (right.returncode, right.stdout.count(" as planned")) == (0, 2)

    [theirs], [own] = crossed.cpus()
    run("taskset", "--pid", "--cpu-list", theirs, pids[1])
    wrong = rankpin(*check)
    assert wrong.returncode == 1
    assert f"may run on CPUs {theirs}, but the plan has {own}" in wrong.stdout
    assert faults(verdict(rankpin(*check, "--json"), 1)) == [
        (0, "overlap"),
        (1, "cpus"),
        (1, "overlap"),
    ]


@pytest.mark.needs("gcc")
def test_unbound_ranks_overlap(rankpin, start):
    pids = [f"--pid={start(*as_rank(index))}" for index in range(2)]
    assert faults(verdict(rankpin("check", "--json", *pids), 1)) == [(0, "overlap"), (1, "overlap")]


@pytest.mark.needs("gcc")
def test_a_mask_that_an_openmp_runtime_narrowed_is_reported(rankpin, crossed, start):
    pid = start(*crossed.exec, "env", "OMP_PROC_BIND=true", "OMP_NUM_THREADS=1")
    [finding] = verdict(rankpin("check", "--json", f"--pid={pid}"), 1)["findings"]
    assert "was narrowed" in finding["message"]


@pytest.mark.needs("gcc")
def test_the_ranks_program_shows_where_pinned_threads_go(crossed):
    done = run("rankpin", "exec", crossed.flag, "--pin-threads=yes", "rankpin", "check")
    assert done.returncode == 0
    assert f"1 each on {format_ids(sum(crossed.cpus(), ()))}" in done.stdout


def test_a_saved_plan_is_read_however_it_was_saved(crossed, tmp_path):
    planned = plan(crossed.node, ranks=2)
    text = json.dumps(planned.to_json(), indent=2).replace("\n", "\r\n")
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (tmp_path / "plan").write_text(text, encoding)
        assert load_plan(tmp_path / "plan") == planned


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text, "the plan is for 2 ranks on a node"),
        (lambda text: text[:40], "cannot use"),
        (lambda text: "[]", "not a plan"),
        (lambda text: text.replace('"cpus": [', '"cpus": ["x", '), "whole numbers"),
        (lambda text: text.replace("preferred", "Prefer"), "did you mean 'preferred'"),
    ],
)
def test_a_plan_that_does_not_fit_is_refused(rankpin, crossed, tmp_path, spoil, message):
    (tmp_path / "plan").write_text(spoil(json.dumps(plan(crossed.node, ranks=2).to_json())))
    done = rankpin("check", "--plan", tmp_path / "plan")
    assert done.returncode == 2
    assert message in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--pid 99999999", "no process 99999999"),
        ("--job 12;id", "a Slurm job id"),
        ("--job 1 --pid 1", "exclude each other"),
    ],
)
def test_bad_targets_are_refused(rankpin, arguments, message):
    done = rankpin("check", *arguments.split())
    assert done.returncode == 2
    assert message in done.stderr
