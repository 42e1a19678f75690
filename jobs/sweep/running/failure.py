"""Why a launch ended early: through its point's fault, from outside, or with the whole sweep."""

import contextlib
import os
import re
import time
from dataclasses import dataclass

from rankpin.common import procfs
from rankpin.common.errors import RankpinError
from rankpin.jobs.launchers.supervise import exit_status
from rankpin.jobs.slurm.queue import slurm
from rankpin.jobs.sweep.ranks.abort import ERROR_MARK, FATAL_MARK, OTHER_LAUNCHER
from rankpin.jobs.sweep.records import Outcome

# Whoever kills a job or a process tree may reach the ranks a moment before reaching us.
_SIGNAL_DELAY_SECONDS = 0.5
_SUSPENDED_POLL_SECONDS = 5.0
_LAST_CHARACTERS = 4000
_OUT_OF_MEMORY = re.compile(
    r"out of memory|oom[-_]kill|MemoryError|bad_alloc|exceeded.* memory limit"
    r"|cannot allocate (\w+ )?(memory|vector|\d[\d.,]* ?(bytes|[kmgt]i?b))\b",
    re.IGNORECASE,
)
_KILLED = re.compile(r"signal 9\b|\bKilled\b|status 137\b")
_STOPPING_SIGNALS = (1, 2, 9, 15)  # HUP, INT, KILL and TERM come from people and schedulers
_STOPPED = re.compile(r"killed by signal (1|2|9|15)\b|status (129|130|137|143)\b")
_CRASHED = re.compile(
    r"MPI_Abort|MPI_ERRORS_ARE_FATAL|Fatal error in P?MPI|Abort\(\d+\)|signal (4|6|7|8|11)\b"
    r"|Segmentation fault|Bus error|Illegal instruction|Floating point exception|: Aborted",
    re.IGNORECASE,
)
# Open MPI and Hydra frame their notices; the others start each line with their name.
_LAUNCHERS_TEXT = re.compile(
    r"^-{74}$.*?^-{74}$|^(=|rankpin:|srun:|slurmstepd[\w.-]*:|\[[\w.@:-]+\])[^\n]*",
    re.MULTILINE | re.DOTALL,
)
# With no word from the program a launcher's may help, but these only repeat that a rank failed.
_NO_NEWS = re.compile(
    r"^rankpin:[^\n]*|^(Primary job +terminated|\S+ detected that one or more).*?^-{74}$",
    re.MULTILINE | re.DOTALL,
)
_COMPLAINT = re.compile(r"\b(\w*error|fatal|abort\w*|cannot|invalid|failed|must)\b", re.IGNORECASE)


@dataclass
class RunError(Exception):
    """This run does not count. Other points may still succeed."""

    reason: str
    outcome: Outcome = "failed"
    disturbed: bool = False  # from outside, so that another try may succeed


def oom_kills() -> int:
    """How many processes this node's kernel has killed for want of memory."""
    found = re.search(r"^oom_kill (\d+)", procfs.read(".", "vmstat"), re.MULTILINE)
    return int(found[1]) if found else 0


def diagnose(returncode: int, output: str, new_oom_kills: int) -> tuple[Outcome, str]:
    """The outcome and its reason. Raises if the whole sweep must end."""
    if fatal := _marked(FATAL_MARK, output):
        raise RankpinError(fatal[0])
    require_living_job()
    marked = _marked(ERROR_MARK, output)
    reason = marked[0] if marked else f"the launcher exited with status {exit_status(returncode)}"
    ending = f"{output[-_LAST_CHARACTERS:]}\n{reason}"
    killed = new_oom_kills > 0 and _KILLED.search(ending)
    if not marked or re.search("exited with status|killed by signal", reason):
        reason = with_message(reason, output)
    return "out-of-memory" if killed or _OUT_OF_MEMORY.search(ending) else "failed", reason


def with_message(reason: str, output: str) -> str:
    """Add what the program said of its failure: its last complaint, or else its last line."""
    own = _LAUNCHERS_TEXT.sub("", output[-20 * _LAST_CHARACTERS :])
    for text in (own, _NO_NEWS.sub("", output[-_LAST_CHARACTERS:])):
        lines = [line.strip() for line in text.splitlines()]
        worded = [index for index, line in enumerate(lines) if re.search("[A-Za-z]", line)]
        complaints = [index for index in worded if _COMPLAINT.search(lines[index])]
        if worded:
            index = (complaints or worded)[-1]
            # As in GROMACS, whose "Fatal error:" heads a paragraph.
            end = [*lines, ""].index("", index) if lines[index].endswith(":") else index + 1
            return f"{reason}: {' '.join(lines[index:end])[:300]}"
    return reason


def was_killed_from_outside(returncode: int, output: str, started: bool) -> bool:
    """As by `scancel JOB.STEP`, where neither a rank nor its MPI reports a fault of its own."""
    if -returncode in _STOPPING_SIGNALS:
        return True
    if _CRASHED.search(output) or not all(map(_STOPPED.search, _marked(ERROR_MARK, output))):
        return False
    return started or returncode - 128 in _STOPPING_SIGNALS


def refuse_unsuited_launcher(output: str) -> None:
    """For a sweep's first launch: if MPI cannot start, every later point would fail alike."""
    if found := re.search(r"^.*(MPI_Init|internal_Init).*$", output, re.MULTILINE):
        raise RankpinError(
            f"mpi4py's MPI did not start ({found[0][:200].strip()}); {OTHER_LAUNCHER}"
        )


def require_living_job() -> None:
    """Wait while our job is suspended. Raise if it was cancelled, requeued or out of time."""
    time.sleep(_SIGNAL_DELAY_SECONDS)
    while job_is_suspended():
        time.sleep(_SUSPENDED_POLL_SECONDS)
    if _job_state() not in (None, "RUNNING"):
        raise RankpinError(f"Slurm is ending job {os.environ['SLURM_JOB_ID']}")


def job_is_suspended() -> bool:
    """Under salloc, Slurm stops the ranks but not this process."""
    return _job_state() in ("SUSPENDED", "STOPPED")


def _marked(mark: str, output: str) -> list[str]:
    return [message.strip()[:500] for message in re.findall(f"{mark}(.+)", output)]


def _job_state() -> str | None:
    """None outside a job, or if Slurm does not answer."""
    if job := os.environ.get("SLURM_JOB_ID"):
        with contextlib.suppress(RankpinError):
            rows = slurm("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%A %T")
            found = re.search(rf"^{re.escape(job)} (\w+)$", rows, re.MULTILINE)
            return found[1] if found else "ENDED"
    return None
