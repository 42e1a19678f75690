"""`rankpin run --check` on programs that hide, fork, queue or end at once."""

import sys

import pytest

from tests.jobs.ranks import faults, run, verdict

pytestmark = [pytest.mark.system, pytest.mark.needs("linux", "mpiexec", "gcc")]

WORKERS = """
import multiprocessing, os, sys, time
def work():
    os.sched_setaffinity(0, map(int, sys.argv[1:]))
    time.sleep(3)
workers = [multiprocessing.get_context("fork").Process(target=work) for _ in range(8)]
for worker in workers:
    worker.start()
"""


@pytest.fixture
def checked(crossed):
    def check(*program, ranks=2, status=1):
        command = ("rankpin", "run", "-n", ranks, crossed.flag, "--check", "--json")
        return verdict(run(*command, *program), status)

    return check


def test_a_program_with_a_clean_environment_is_still_held_to_its_plan(checked, crossed):
    moved = checked("env", "-i", "/usr/bin/taskset", "-c", crossed.cpus()[0][0], "/bin/sleep", 2)
    expected = [(0, "gpus"), (0, "overlap"), (1, "cpus"), (1, "gpus"), (1, "overlap")]
    assert faults(moved) == expected
    assert [rank["command"] for rank in moved["ranks"]] == ["sleep"] * 2


def test_a_ranks_children_are_part_of_it(checked, crossed):
    forked = checked(sys.executable, "-c", WORKERS, *sum(crossed.cpus(), ()))
    assert {(0, "cpus"), (1, "cpus")} <= set(faults(forked))
    assert [len(rank["processes"]) for rank in forked["ranks"]] == [9, 9]


def test_a_wrapper_does_not_hide_that_its_program_was_narrowed(checked, crossed):
    wrapped = checked("sh", "-c", f"taskset -c {crossed.cpus()[0][0]} sleep 2; true", ranks=1)
    assert "was narrowed" in wrapped["findings"][0]["message"]


def test_busy_threads_beyond_the_cpus_are_oversubscribed(checked, spin):
    [finding] = checked("-c", 1, spin, 16, 0, 2.5, ranks=1)["findings"]
    assert finding["kind"] == "oversubscribed"
    assert finding["loss"] > 0.9


def test_sleeping_helpers_raise_no_alarm_but_an_idle_core_is_advice(checked, spin):
    quiet = checked("-c", 1, spin, 1, 16, 2, ranks=1, status=0)
    assert len(quiet["ranks"][0]["threads"]) == 18
    assert "idle-cores" in [each["kind"] for each in quiet["advice"]]


def test_two_ranks_on_one_gpu_while_three_idle(checked):
    shared = checked("env", "CUDA_VISIBLE_DEVICES=0", "sleep", 2)
    assert {(0, "shared-gpu"), (1, "shared-gpu")} <= set(faults(shared))


def test_a_program_that_ends_at_once_is_unobserved_and_not_as_planned(crossed):
    done = run("rankpin", "run", "-n", 2, crossed.flag, "--check", "env", "--version")
    assert (done.returncode, done.stdout.count(" unobserved")) == (1, 2)
    assert "as planned" not in done.stdout
