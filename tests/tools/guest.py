"""A multi-NUMA Linux guest with Slurm inside, booted once for many tests.

Run as a script, this is the guest's side: it runs the commands that appear in its folder.
"""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

TOOLS = Path(__file__).parent
PATIENCE_SECONDS = 1800  # all of it is emulated, perhaps on a busy machine


class Guest:
    """See numa-vm.sh and slurm-in-vm.sh. `folder` is shared, and is where commands start."""

    def __init__(self, folder, machine):
        self.folder = folder
        self._machine = machine
        self._numbers = itertools.count()

    def run(self, script):
        """Run a line of bash, as root on the login node."""
        number = next(self._numbers)
        _publish(self.folder / f"{number}.request", script)
        answer = self.folder / f"{number}.answer"
        while not answer.exists():
            assert self._machine.poll() is None, (self.folder / "log").read_text()
            time.sleep(0.05)
        return subprocess.CompletedProcess(script, *json.loads(answer.read_text()))


@contextlib.contextmanager
def booted(folder, *variables, reserved=1):
    """A guest whose SMT siblings are n and n+8, and whose Slurm keeps the core of CPUs 7 and 15."""
    agent = ["env", *variables, sys.executable, "-I", "-S", __file__]
    slurm = ["env", f"SPEC=CoreSpecCount={reserved}", TOOLS / "slurm-in-vm.sh"]
    knobs = {"INTERLEAVE": "1", "VM_TIMEOUT": str(PATIENCE_SECONDS)}
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            [TOOLS / "numa-vm.sh", folder, *slurm, *agent],
            env=os.environ | knobs,
            stdout=log,
            stderr=log,
        ) as machine,
    ):
        try:
            yield Guest(folder, machine)
        finally:
            (folder / "stop").touch()


def _publish(path, text):
    draft = path.with_suffix(".draft")
    draft.write_text(text)
    draft.rename(path)


def _serve():
    for number in itertools.count():
        request = Path(f"{number}.request")
        while not request.exists():
            if Path("stop").exists():
                return
            time.sleep(0.1)
        done = subprocess.run(["bash", request], capture_output=True, text=True)
        answer = json.dumps([done.returncode, done.stdout, done.stderr])
        _publish(request.with_suffix(".answer"), answer)


if __name__ == "__main__":
    _serve()
