"""Why a launch ended early: through its point's fault, or because the whole sweep is ending."""

import contextlib
import os
import re
import time

from rankpin.common import procfs
from rankpin.common.errors import RankpinError
from rankpin.jobs.launchers.supervise import exit_status
from rankpin.jobs.slurm.queue import slurm
from rankpin.jobs.sweep.ranks.abort import ERROR_MARK, FATAL_MARK, OTHER_LAUNCHER
from rankpin.jobs.sweep.records import Outcome

# Whoever kills a job or a process tree may reach the ranks a moment before reaching us.
_SIGNAL_DELAY_SECONDS = 0.5
_LAST_CHARACTERS = 4000
_OUT_OF_MEMORY = re.compile(
    r"out of memory|oom[-_]kill|MemoryError|bad_alloc|cannot allocate|exceeded.* memory limit",
    re.IGNORECASE,
)
_KILLED = re.compile(r"signal 9\b|\bKilled\b|status 137\b")


def oom_kills() -> int:
    """How many processes this node's kernel has killed for want of memory."""
    found = re.search(r"^oom_kill (\d+)", procfs.read(".", "vmstat"), re.MULTILINE)
    return int(found[1]) if found else 0


def diagnose(returncode: int, output: str, new_oom_kills: int) -> tuple[Outcome, str]:
    """The outcome and its reason. Raises if the point is not to blame."""
    if fatal := _marked(FATAL_MARK, output):
        raise RankpinError(fatal)
    time.sleep(_SIGNAL_DELAY_SECONDS)
    if job := _ending_job():
        raise RankpinError(f"Slurm is ending job {job}")
    reason = _marked(ERROR_MARK, output) or _unexplained(returncode, output)
    ending = f"{output[-_LAST_CHARACTERS:]}\n{reason}"
    killed = new_oom_kills > 0 and _KILLED.search(ending)
    return "out-of-memory" if killed or _OUT_OF_MEMORY.search(ending) else "failed", reason


def refuse_unsuited_launcher(output: str) -> None:
    """For a sweep's first launch: if MPI cannot start, every later point would fail alike."""
    if found := re.search(r"^.*(MPI_Init|internal_Init).*$", output, re.MULTILINE):
        raise RankpinError(
            f"mpi4py's MPI did not start ({found[0][:200].strip()}); {OTHER_LAUNCHER}"
        )


def _marked(mark: str, output: str) -> str | None:
    found = re.search(f"{mark}(.+)", output)
    return found[1].strip()[:500] if found else None


def _unexplained(returncode: int, output: str) -> str:
    lines = (line.strip() for line in output.splitlines() if re.search("[a-z]", line))
    first = next((line for line in lines if re.search("error|signal|abort", line, re.I)), None)
    ending = f"the launcher exited with status {exit_status(returncode)}"
    return f"{ending}: {first[:300]}" if first else f"{ending} before the point had finished"


def _ending_job() -> str | None:
    """The job that we run in, if it was cancelled, requeued or out of time."""
    if job := os.environ.get("SLURM_JOB_ID"):
        with contextlib.suppress(RankpinError):
            rows = slurm("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%A %T")
            return None if f"{job} RUNNING" in rows.splitlines() else job
    return None
