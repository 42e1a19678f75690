"""A sweep whose program notes each of its runs, and can be held in the middle of one."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from rankpin.jobs.sweep.folder import read_sweep
from tests.tools.waiting import until

PROGRAM = """#!/bin/sh
cd "$(dirname "$0")"
rank=${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-$SLURM_PROCID}}
if [ "$rank" = 0 ]; then echo "$1" >>runs; fi
while [ -e "hold-$1" ]; do [ -s held ] || echo $$ >held; sleep 0.1; done
echo "FOM: $1.5"
"""


@dataclass
class Counted:
    path: Path

    @property
    def out(self):
        return self.path / "out"

    @property
    def arguments(self):
        return ["sweep", self.path / "sweep.yaml", "--out", self.out]

    def write(self, numbers, **keys):
        (self.path / "program").write_text(PROGRAM)
        (self.path / "program").chmod(0o755)
        workload = {
            "kind": "command",
            "command": [str(self.path / "program"), "{n}"],
            "parameters": {"n": list(numbers)},
            "pattern": r"FOM: (\S+)",
            "better": "higher",
        }
        document = {"repeats": 1, "placement": "none", "workloads": [workload], **keys}
        (self.path / "sweep.yaml").write_text(json.dumps(document))

    def hold(self, number):
        (self.path / f"hold-{number}").touch()

    def await_hold(self):
        until((self.path / "held").exists)

    def held_process(self):
        until((self.path / "held").read_text)
        return int((self.path / "held").read_text())

    def release(self):
        for path in self.path.glob("hold-*"):
            path.unlink()

    def runs(self):
        return Counter(map(int, (self.path / "runs").read_text().split()))

    def statuses(self):
        return [result.status for result in read_sweep(self.out).results]

    def records(self):
        return {path.name: path.read_bytes() for path in self.out.glob("records/*.json")}
