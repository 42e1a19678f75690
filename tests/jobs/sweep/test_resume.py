"""Interruptions of a sweep on this machine, under a real launcher."""

import os
import signal
import subprocess

import pytest

from rankpin.common import procfs
from tests.tools.waiting import until

pytestmark = [pytest.mark.needs("mpiexec", "linux"), pytest.mark.system]


def start(counted):
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(["rankpin", *counted.arguments], text=True, **pipes)


@pytest.mark.parametrize("how", ["kill -9", "kill -9 of the tree", "TERM", "--cancel"])
def test_the_same_command_resumes(counted, rankpin, how):
    counted.write([1, 2, 3])
    counted.hold(2)
    with start(counted) as sweep:
        counted.await_hold()
        family = procfs.descendants(sweep.pid)
        assert f"Running in process {sweep.pid}" in rankpin("sweep", counted.out, "--status").stdout
        if how == "--cancel":
            assert f"stopped process {sweep.pid}" in rankpin(*counted.arguments, "--cancel").stderr
        else:
            victims = [family[0], sweep.pid] if "tree" in how else [sweep.pid]
            for pid in victims:
                os.kill(pid, signal.SIGTERM if how == "TERM" else signal.SIGKILL)
        errors = sweep.communicate(timeout=60)[1]
    if "-9" not in how:
        assert (sweep.returncode, "the same command resumes" in errors) == (143, True)
    until(lambda: all(procfs.status(pid, "State")[:1] in ("", "Z") for pid in family), 20)
    assert counted.statuses() == ["ok", "pending", "pending"]
    before = counted.records()

    counted.release()
    assert rankpin(*counted.arguments).returncode == 0
    assert counted.statuses() == ["ok"] * 3
    assert counted.runs() == {1: 1, 2: 2, 3: 1}
    assert before.items() <= counted.records().items()
    assert not list(counted.out.glob("launches/*"))


@pytest.mark.parametrize("how", ["Ctrl-Z", "a stopped rank", "a killed launcher"])
def test_a_disturbed_run_is_run_again(counted, how):
    counted.write([2], timeout="1h")
    counted.hold(2)
    with start(counted) as sweep:
        counted.await_hold()
        if how == "a killed launcher":
            os.kill(procfs.descendants(sweep.pid)[0], signal.SIGKILL)
        else:
            pid = sweep.pid if how == "Ctrl-Z" else counted.held_process()
            os.kill(pid, signal.SIGSTOP)
            until(lambda: procfs.status(pid, "State").startswith("T"))
            os.kill(pid, signal.SIGCONT)
        if how != "a stopped rank":  # whose launch goes on to its end
            until(lambda: counted.runs() == {2: 2})
        counted.release()
        errors = sweep.communicate(timeout=60)[1]
    assert (sweep.returncode, counted.statuses(), counted.runs()) == (0, ["ok"], {2: 2})
    assert "running a point again" in errors


def test_two_sweeps_on_one_folder_run_each_point_once(counted):
    counted.write([1, 2, 3])
    counted.hold(2)
    with start(counted) as first:
        counted.await_hold()
        with start(counted) as second:
            assert f"waiting for the sweep in process {first.pid}" in second.stderr.readline()
            counted.release()
            assert first.communicate(timeout=60)[0] == second.communicate(timeout=60)[0]
    assert (first.returncode, second.returncode) == (0, 0)
    assert counted.runs() == {1: 1, 2: 1, 3: 1}


def test_after_an_edit_only_what_is_new_runs(counted, rankpin):
    counted.write([1, 2])
    rankpin(*counted.arguments)
    counted.write([3, 2], name="renamed", timeout="1m")
    rankpin(*counted.arguments)
    assert (counted.runs(), counted.statuses()) == ({1: 1, 2: 1, 3: 1}, ["ok", "ok"])
    counted.write([1], repeats=2)
    assert "1 of 2 runs are already finished" in rankpin(*counted.arguments).stderr
    assert counted.runs() == {1: 2, 2: 1, 3: 1}


FILL_THE_DISK = """
mount -t tmpfs -o size=1m none out || exit
rankpin sweep sweep.yaml --out out 2>errors &
until [ -e held ]; do sleep 0.1; done
head -c 2M /dev/zero >out/filler
rm hold-2
wait $!; echo $? >statuses
head -c 2M /dev/zero >>out/filler
rankpin sweep sweep.yaml --out out 2>>errors; echo $? >>statuses
rm out/filler
rankpin sweep sweep.yaml --out out; echo $? >>statuses
cp -r out kept
"""


@pytest.mark.needs("root", "unshare")
def test_a_full_disk_stops_the_sweep_and_fails_no_point(counted):
    counted.write([1, 2, 3])
    counted.hold(2)
    counted.out.mkdir()
    command = ["unshare", "--mount", "sh", "-c", FILL_THE_DISK]
    subprocess.run(command, cwd=counted.path, check=True, timeout=120)
    (counted.path / "kept").replace(counted.out)
    assert (counted.path / "statuses").read_text().split() == ["2", "2", "0"]
    assert (counted.path / "errors").read_text().count("No space left on device") == 2
    assert (counted.statuses(), counted.runs()) == (["ok"] * 3, {1: 1, 2: 2, 3: 1})
