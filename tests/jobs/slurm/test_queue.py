import json
import sys

import pytest

from rankpin.common.errors import RankpinError
from rankpin.jobs.slurm import queue
from tests.tools.cluster import on_slurm

LIFE_OF_AN_ARRAY = """
import json, sys, time
from pathlib import Path
from rankpin.jobs.slurm import queue
from rankpin.jobs.slurm.batch import Job, array_of, output_in, render

def states(job, until):
    while not until(found := {s.index: s.state for s in queue.statuses([job])}):
        time.sleep(0.1)
    return found

job = Job(array=array_of([0, 1, 3]), output=output_in(Path(sys.argv[1]), "%a.out"))
commands = ["echo ran", "case $SLURM_ARRAY_TASK_ID in 1) exit 1;; 3) sleep 60;; esac"]
id = queue.submit(render(job, commands))
before = states(id, lambda found: found == {0: "COMPLETED", 1: "FAILED", 3: "RUNNING"})
while not Path(sys.argv[1], "3.out").exists() or not Path(sys.argv[1], "3.out").read_text():
    time.sleep(0.1)
queue.cancel([id])
after = states(id, lambda found: set(found.values()) <= queue.ENDED)
queue.cancel([id, "999999"])
print(json.dumps([after, queue.array_limit(), queue.statuses(["999999"])]))
"""


class TestOnSlurm:
    pytestmark = on_slurm

    def test_an_array_is_submitted_watched_and_cancelled(self, cluster, tmp_path):
        folder = tmp_path / """100%j "sure" it's #1 $(true)"""
        folder.mkdir()
        filters = {"SQUEUE_PARTITION": "other", "SCANCEL_STATE": "PENDING"}
        result = cluster.run(sys.executable, "-c", LIFE_OF_AN_ARRAY, folder, env=filters)
        assert result.returncode == 0, result.stderr
        states = {"0": "COMPLETED", "1": "FAILED", "3": "CANCELLED"}
        assert json.loads(result.stdout) == [states, 1001, []]
        assert sorted(path.name for path in folder.iterdir()) == ["0.out", "1.out", "3.out"]


def test_a_missing_sbatch_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RankpinError, match=r"cannot run sbatch.*login node"):
        queue.submit("#!/bin/bash\n")
