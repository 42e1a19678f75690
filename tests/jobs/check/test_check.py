import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from rankpin.common.idlist import format_ids
from rankpin.jobs.check.saved_plan import load_plan
from rankpin.mapper import plan
from tests.jobs.ranks import faults, run, verdict

pytestmark = pytest.mark.needs("linux")


def as_rank(index):
    return ("env", f"RANKPIN_LOCAL_RANK={index}", "RANKPIN_LOCAL_SIZE=2")


@pytest.mark.needs("gcc")
def test_running_ranks_pass_until_one_is_moved(rankpin, crossed, start, probe):
    pids = [start(*as_rank(index), *crossed.exec, probe, 60) for index in range(2)]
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


@pytest.mark.parametrize("flags", ["--slots=2", "--cpus=$cpu"])
def test_tasks_side_by_side_are_each_held_to_their_own_plan(flags, rankpin, crossed, start):
    cpus = sorted(cpu for [cpu] in crossed.cpus())
    task = f"rankpin exec {crossed.flag} {flags} sh -c 'echo; sleep 60; true'"
    pid = start("sh", "-c", f"for cpu; do {task} & done; wait", "sh", *cpus, lines=2)
    checked = verdict(rankpin("check", crossed.flag, "--json", "--pid", pid), 0)
    assert sorted(rank["cpus"] for rank in checked["ranks"]) == [[cpu] for cpu in cpus]


def test_ranks_inside_a_task_may_divide_its_cpus(rankpin, crossed, start):
    ranks = (
        f"{' '.join(as_rank(index))} taskset -c {cpu} sh -c 'echo; exec sleep 60' &"
        for index, [cpu] in enumerate(crossed.cpus())
    )
    pid = start(*crossed.exec, "sh", "-c", f"{' '.join(ranks)} wait", lines=2)
    checked = verdict(rankpin("check", crossed.flag, "--json", "--pid", pid), 0)
    assert [tuple(rank["cpus"]) for rank in checked["ranks"]] == crossed.cpus()


def test_ranks_inside_a_task_may_not_overlap(rankpin, crossed, start):
    ranks = " & ".join(f"{' '.join(as_rank(i))} sh -c 'echo; exec sleep 60'" for i in range(2))
    pid = start(*crossed.exec, "sh", "-c", f"{ranks} & wait", lines=2)
    checked = verdict(rankpin("check", crossed.flag, "--json", "--pid", pid), 1)
    assert faults(checked) == [(0, "overlap"), (1, "overlap")]


@pytest.mark.needs("gcc")
def test_unbound_ranks_overlap(rankpin, start, probe):
    pids = [f"--pid={start(*as_rank(index), probe, 60)}" for index in range(2)]
    assert faults(verdict(rankpin("check", "--json", *pids), 1)) == [(0, "overlap"), (1, "overlap")]


@pytest.mark.needs("gcc")
def test_a_mask_that_an_openmp_runtime_narrowed_is_reported(rankpin, crossed, start, probe):
    pid = start(*crossed.exec, "env", "OMP_PROC_BIND=true", "OMP_NUM_THREADS=1", probe, 60)
    [finding] = verdict(rankpin("check", "--json", f"--pid={pid}"), 1)["findings"]
    assert "was narrowed" in finding["message"]


@pytest.mark.needs("gcc")
def test_the_ranks_program_shows_where_pinned_threads_go(crossed):
    done = run("rankpin", "exec", crossed.flag, "--pin-threads=yes", "rankpin", "check")
    assert done.returncode == 0
    assert f"1 each on {format_ids(sum(crossed.cpus(), ()))}" in done.stdout


@pytest.mark.needs("perl")
def test_a_program_that_overwrote_its_variables_is_not_blamed_nor_passed(rankpin, crossed, start):
    retitle = "perl -e '$0 = q(x) x 9999; $0 = q(worker); $| = 1; print qq(\\n); sleep 60'; true"
    pid = start(*crossed.exec, "sh", "-c", retitle)
    done = rankpin("check", crossed.flag, "--pid", pid)
    assert done.returncode == 0
    assert "its GPUs were not checked" in done.stdout
    assert "as planned" not in done.stdout


@pytest.mark.system
@pytest.mark.needs("gcc", "mpiexec.hydra")
def test_ranks_without_variables_are_found_below_their_launcher(rankpin, start, spin):
    pid = start("mpiexec.hydra", "-n", 2, "env", "-i", spin, 0, 0, 60, lines=2)
    assert faults(verdict(rankpin("check", "--json", "--pid", pid), 1)) == [
        (0, "overlap"),
        (1, "overlap"),
    ]


@pytest.mark.system
@pytest.mark.needs("gcc")
def test_a_watch_refreshes_in_place_and_ctrl_c_gives_the_verdict(crossed, start, spin):
    pid = start("taskset", "-c", crossed.cpus()[0][0], spin, 3, 3, 300)
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "rankpin.cli", "check", f"--pid={pid}", "--watch=5m"]
    terminal = os.environ | {"TERM": "xterm", "COLUMNS": "120", "LINES": "24"}
    with (
        subprocess.Popen(command, stdout=theirs, env=terminal) as watch,
        open(ours, "rb", 0) as tty,
    ):
        os.close(theirs)
        output = b""
        while output.count(b"runnable threads") < 3:
            output += tty.read(4096)
        watch.send_signal(signal.SIGINT)
        assert watch.wait(60) == 1
    assert b"\x1b[1A" in output  # the cursor goes up
    assert b"CPU use by thread" in output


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
        ("--watch 10s", "add --job or --pid"),
        ("--pid 1 --watch soon", "expected a time such as"),
    ],
)
def test_bad_targets_are_refused(rankpin, arguments, message):
    done = rankpin("check", *arguments.split())
    assert done.returncode == 2
    assert message in done.stderr
