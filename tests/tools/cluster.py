"""A real two-node Slurm that many tests share. Mark each of them with `on_slurm`."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

WITH_SLURM = Path(__file__).with_name("with-slurm.sh")

on_slurm = [
    pytest.mark.system,
    pytest.mark.needs("root", "slurmctld", "slurmd", "munged", "ip", "unshare", "nsenter"),
]

# Says where the cluster is, then keeps it up until its standard input closes.
_HOLD = "import json, os, sys; print(json.dumps(dict(os.environ)), flush=True); sys.stdin.read()"
# A process group spans PID namespaces, so a signal to it from inside would reach the test runner.
_APART = {"start_new_session": True, "text": True}


@dataclass(frozen=True)
class Cluster:
    """Nodes n1 and n2, each with this machine's CPUs and four fake GPUs, in partition `debug`."""

    pid: int  # of a process inside the cluster's namespaces
    environment: dict[str, str]

    def popen(self, *argv, cwd=None, env=None, **options):
        """Start a command as on the login node. `env` adds to the environment."""
        enter = ["nsenter", f"--target={self.pid}", "--net", "--pid", "--mount"]
        command = [*enter, "env", f"--chdir={cwd or os.getcwd()}", *map(str, argv)]
        variables = os.environ | self.environment | (env or {})
        return subprocess.Popen(command, env=variables, **_APART, **options)

    def run(self, *argv, stdin="", timeout=60, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with self.popen(*argv, **pipes, **options) as process:
            try:
                output = process.communicate(stdin, timeout)
            except BaseException:
                os.killpg(process.pid, signal.SIGKILL)  # nsenter's child would outlive nsenter
                raise
        return subprocess.CompletedProcess(argv, process.returncode, *output)

    def wait(self, timeout=60):
        """Return once no job is queued or running."""
        deadline = time.monotonic() + timeout
        while queued := self.run("squeue", "--noheader").stdout:
            assert time.monotonic() < deadline, f"jobs are still in the queue:\n{queued}"
            time.sleep(0.1)

    def batch(self, script, cwd, *flags, env=None):
        """Run `script` as a batch job, which must succeed, and return all that it printed."""
        submitted = self.run("sbatch", "--parsable", *flags, stdin=script, cwd=cwd, env=env)
        assert submitted.returncode == 0, submitted.stderr
        self.wait()
        job = submitted.stdout.strip()
        output = Path(cwd, f"slurm-{job}.out").read_text()
        assert "JobState=COMPLETED" in self.run("scontrol", "show", "job", job).stdout, output
        return output


@contextlib.contextmanager
def started(**knobs):
    """A cluster of its own, set up by the knobs of with-slurm.sh."""
    command = [WITH_SLURM, sys.executable, "-c", _HOLD]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | knobs, **_APART, **pipes) as holder:
        variables = json.loads(holder.stdout.readline() or pytest.fail("Slurm did not start"))
        added = dict(variables.items() - os.environ.items())
        yield Cluster(_child(_child(holder.pid)), added)


def _child(pid):
    return int(subprocess.check_output(["pgrep", "--oldest", "--parent", str(pid)]))
