import json
import os
import signal
import subprocess
import sys
import time

import pytest

from rankpin.jobs.sweep.running import lease

pytestmark = pytest.mark.needs("linux")

PREAMBLE = """
import pathlib, sys, time
from rankpin.jobs.sweep.running import lease
lease._RETRY_SECONDS, lease.BEAT_SECONDS = 0.001, 0.05
folder = pathlib.Path(sys.argv[1])
"""
HOLD = """
with lease.held(folder, print):
    print(flush=True)
    time.sleep(60)
"""
COUNT = """
for _ in range(25):
    with lease.held(folder, lambda _: None):
        count = int((folder.parent / "count").read_text())
        time.sleep(0.001)
        (folder.parent / "count").write_text(str(count + 1))
"""


@pytest.fixture
def locks(tmp_path):
    (tmp_path / "locks").mkdir()
    return tmp_path / "locks"


def start(code, locks):
    return subprocess.Popen([sys.executable, "-c", PREAMBLE + code, locks], stdout=subprocess.PIPE)


@pytest.fixture
def holder(locks):
    with start(HOLD, locks) as process:
        process.stdout.readline()
        yield process
        process.kill()


def test_contenders_exclude_each_other(locks):
    (locks.parent / "count").write_text("0")
    for process in [start(COUNT, locks) for _ in range(4)]:
        process.communicate(timeout=60)
    assert (locks.parent / "count").read_text() == "100"
    assert lease.holder(locks) is None


def test_a_killed_holder_frees_it_at_once_even_as_a_zombie(locks, holder):
    assert lease.holder(locks) == f"process {holder.pid} on {os.uname().nodename}"
    holder.kill()
    os.waitid(os.P_PID, holder.pid, os.WEXITED | os.WNOWAIT)
    with lease.held(locks, waiting=pytest.fail):
        assert os.listdir(locks) == ["2"]


def test_a_holder_can_be_evicted(locks, holder):
    with lease.held(locks, lambda _: None, evict=True):
        assert holder.wait(10) == -signal.SIGTERM


def test_a_holder_that_was_taken_for_dead_stops(locks, holder):
    (locks / "2").touch()
    assert holder.wait(10) == -signal.SIGTERM


@pytest.mark.parametrize(("silence", "expected"), [(5, "process 7 on far"), (90, None)])
def test_another_machines_holder_lives_while_its_heart_beats(locks, silence, expected):
    (locks / "1").write_text(json.dumps({"host": "far", "kernel": "other", "pid": 7, "birth": "1"}))
    os.utime(locks / "1", (time.time() - silence,) * 2)
    assert lease.holder(locks) == expected
