"""Real processes that claim the same CPUs or GPUs, and tasks that take slots."""

import signal
import sys

import pytest

from rankpin.common import procfs
from tests.jobs.ranks import HOLD, as_rank, plan_of, run
from tests.tools.waiting import until

pytestmark = pytest.mark.needs("linux")

# rankpin's entry point. It pauses only once it has found every slot taken.
SAYS_WHEN_IT_PAUSES = """
import time
from rankpin.cli.main import main

def first_pause(seconds, sleep=time.sleep):
    print("paused", flush=True)
    time.sleep = sleep

time.sleep = first_pause
main()
"""


@pytest.fixture
def bound(crossed):
    return ("rankpin", "exec", crossed.flag)


def test_a_second_run_says_so_or_fails_until_the_first_is_killed(bound, start):
    first = start(*bound, *HOLD)
    plan_of(first)
    warned, strict = run(*bound, "echo", "ran"), run(*bound, "--strict", "echo", "ran")
    assert (warned.stdout, strict.stdout, strict.returncode) == ("ran\n", "", 2)
    for said in (warned.stderr, strict.stderr):
        assert f"overlaps process {first.pid}" in said
        assert "--slots" in said
    first.kill()
    until(lambda: not procfs.is_running(first.pid))  # and not yet waited for
    assert run(*bound, "--strict", "true").returncode == 0


def test_ranks_with_different_flags_are_pointed_to_groups(bound, start):
    plan_of(start(*bound, *HOLD, env=as_rank(0)))
    done = run(*bound, "--strict", "--gpus-per-rank=none", "true", env=as_rank(1))
    assert done.returncode == 2
    assert "describe unlike ranks with --group" in done.stderr


def test_a_rank_may_start_exec_again_with_the_same_flags(bound, start):
    plan_of(start(*bound, "-c1", *HOLD, env=as_rank(0)))
    again = (*bound, "-c1", "--strict")
    done = run(*again, *again, "sh", "-c", '"$@"; "$@"', "sh", *again, "true", env=as_rank(1))
    assert (done.returncode, done.stderr) == (0, "")


def test_bind_claims_too_and_may_be_called_again(crossed, bound, start):
    call = f"bind(node=load_node({str(crossed.file)!r}), strict=True)"
    program = f"from rankpin.mapper import bind, load_node; {call}; {call}"
    holder = start(sys.executable, "-c", f"{program}; print(flush=True); input()")
    assert holder.stdout.readline() == "\n"
    assert f"overlaps process {holder.pid}" in run(*bound, "true").stderr
    assert f"overlaps process {holder.pid}" in run(sys.executable, "-c", program).stderr


def test_tasks_take_free_slots_and_a_killed_one_frees_its_own(crossed, bound, start):
    task = (*bound, "--slots=2", *HOLD)
    first, second = start(*task), start(*task)
    plans = {process: plan_of(process) for process in (first, second)}
    assert sorted(tuple(plan["cpus"]) for plan in plans.values()) == sorted(crossed.cpus())
    assert {plan["env"]["CUDA_VISIBLE_DEVICES"] for plan in plans.values()} == {"0,1", "2,3"}
    third = start(sys.executable, "-c", SAYS_WHEN_IT_PAUSES, *task[1:])
    assert third.stdout.readline() == "paused\n"
    second.kill()
    assert plan_of(third) == plans[second]
    assert third.communicate("") == ("", "")


def test_a_task_says_when_it_waits_for_something_that_is_no_task(bound, start):
    other = start(*bound, *HOLD)
    plan_of(other)
    task = start(*bound, "--slots=2", "true")
    assert f"waiting for process {other.pid}" in task.stderr.readline()
    task.send_signal(signal.SIGINT)
    assert "Traceback" not in task.communicate()[1]


@pytest.mark.system
def test_more_tasks_than_slots_never_hold_one_together(bound, tmp_path):
    script = 'slot="$0/$CUDA_VISIBLE_DEVICES"; mkdir "$slot" && sleep 0.05 && rmdir "$slot"'
    task = (*bound, "--slots=2", "--strict", "sh", "-c", script, tmp_path)
    done = run("xargs", "-P6", "-n1", *task, input="task " * 18)
    assert (done.returncode, done.stderr) == (0, "")
