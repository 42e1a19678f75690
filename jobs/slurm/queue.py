"""Talking to Slurm's controller. A refusal is reported in Slurm's own words."""

import os
import re
import subprocess
from collections.abc import Collection
from dataclasses import dataclass

from rankpin.common.errors import RankpinError

ANSWER_SECONDS = 120

# The states that a job leaves only if someone requeues it.
ENDED = frozenset(
    {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"}
    | {"OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}
)
# The user's own settings. Inside a job, the other SLURM_ variables describe that job.
_SETTINGS = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_MPI_TYPE")


@dataclass(frozen=True)
class Status:
    job: str
    index: int | None  # within an array
    state: str  # PENDING, RUNNING, COMPLETED, ...
    reason: str  # why it waits or ended; may be empty

    @property
    def ended(self) -> bool:
        return self.state in ENDED


def submit(script: str) -> str:
    """Queue `script`, to run in the working directory, and return the job's id."""
    answer = slurm("sbatch", "--parsable", stdin=script)
    # Sites' submit filters print greetings of their own, and federations append `;cluster`.
    found = re.findall(r"^(\d+)(?:;\S+)?$", answer, re.MULTILINE)
    if not found:
        raise RankpinError(f"sbatch named no job; it said: {answer.strip() or 'nothing'}")
    return str(found[-1])


def statuses(jobs: Collection[str]) -> list[Status]:
    """Each of these jobs, or its array's tasks. Slurm forgets a job minutes after it ends."""
    # Asking by id would be an error for a forgotten job.
    flags = ("--noheader", "--array", "--all", "--states=all", f"--user={os.getuid()}")
    answer = slurm("squeue", *flags, "--format=%F|%K|%T|%r") if jobs else ""
    rows = (row.split("|", 3) for row in answer.splitlines() if row.count("|") >= 3)
    return [
        Status(job, int(index) if index.isdecimal() else None, state, reason.removeprefix("None"))
        for job, index, state, reason in rows
        if job in jobs
    ]


def cancel(jobs: Collection[str]) -> None:
    """Cancel those of `jobs` that have not ended."""
    if jobs:
        slurm("scancel", "--quiet", *jobs)


def array_limit() -> int:
    """The most tasks that one array may have here, numbered from 0. It is 0 if arrays are off."""
    limits = re.findall(
        r"(?:^MaxArraySize\s*=\s*|\bmax_array_tasks=)(\d+)",
        slurm("scontrol", "show", "config"),
        re.MULTILINE,
    )
    return min(map(int, limits), default=0)


def slurm(*argv: str, stdin: str = "", timeout: float | None = ANSWER_SECONDS) -> str:
    """What one of Slurm's commands prints, run as from a login shell."""
    try:
        answer = subprocess.run(
            argv,
            input=os.fsencode(stdin),
            capture_output=True,
            env={name: os.environ[name] for name in os.environ.keys() - foreign_variables()},
            timeout=timeout,
        )
    except OSError as error:
        raise RankpinError(
            f"cannot run {argv[0]}: {error.strerror}; use a login node of a Slurm cluster"
        ) from error
    except subprocess.TimeoutExpired as error:
        raise RankpinError(
            f"{argv[0]} gave no answer in {timeout:g} s; see whether `scontrol ping` does"
        ) from error
    if answer.returncode:
        message = (answer.stderr or answer.stdout).decode(errors="replace").strip()
        raise RankpinError(f"{argv[0]} failed with status {answer.returncode}:\n{message}")
    return answer.stdout.decode(errors="replace")


def foreign_variables() -> set[str]:
    """Variables that would tie a new job to the one that we run in, or hide our jobs from us."""
    in_job = ("SLURM_", "SRUN_") if "SLURM_JOB_ID" in os.environ else ()
    prefixes = ("SQUEUE_", "SCANCEL_", *in_job)
    return {n for n in os.environ if n.startswith(prefixes) and not n.startswith(_SETTINGS)}
