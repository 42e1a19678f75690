"""Talking to Slurm's controller. A refusal is reported in Slurm's own words."""

import os
import re
import subprocess
from collections.abc import Collection
from dataclasses import dataclass

from rankpin.common.errors import RankpinError
from rankpin.common.grouping import grouped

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


def submit_to_cluster(script: str) -> str:
    """Queue `script`, to run in the working directory, and return the job's id.

    Where sbatch names a cluster, that is `ID;CLUSTER`, which the functions below take too.
    """
    answer = slurm("sbatch", "--parsable", stdin=script)
    # Sites' submit filters print greetings of their own.
    found = re.findall(r"^\d+(?:;\S+)?$", answer, re.MULTILINE)
    if not found:
        raise RankpinError(f"sbatch named no job; it said: {answer.strip() or 'nothing'}")
    return str(found[-1])


def submit(script: str) -> str:
    """The same, giving the id alone, as a user's script expects it."""
    return number_of(submit_to_cluster(script))


def number_of(job: str) -> str:
    return job.partition(";")[0]


def statuses(jobs: Collection[str]) -> list[Status]:
    """Each of these jobs, or its array's tasks. Slurm forgets a job minutes after it ends."""
    found = []
    for cluster, ids in _by_cluster(jobs).items():
        # Asking by id would be an error for a forgotten job.
        answer = _own_jobs(cluster, "--array", "--states=all", "--format=%F|%K|%T|%r")
        rows = (row.split("|", 3) for row in answer.splitlines() if row.count("|") >= 3)
        found += [
            Status(
                ids[job], int(task) if task.isdecimal() else None, state, why.removeprefix("None")
            )
            for job, task, state, why in rows
            if job in ids
        ]
    return found


def job_named(name: str, clusters: str = "") -> str | None:
    """`clusters` is the value of the job's --clusters, if it has one."""
    for cluster in clusters.split(","):
        if found := re.search(r"(?m)^\d+$", _own_jobs(cluster, f"--name={name}", "--format=%F")):
            return f"{found[0]};{cluster}" if cluster else found[0]
    return None


def cancel(jobs: Collection[str]) -> None:
    """Cancel those of `jobs` that have not ended."""
    for cluster, ids in _by_cluster(jobs).items():
        slurm("scancel", *_on(cluster), "--quiet", *ids)


def _by_cluster(jobs: Collection[str]) -> dict[str, dict[str, str]]:
    groups = grouped(jobs, lambda job: job.partition(";")[2])
    return {cluster: {number_of(job): job for job in own} for cluster, own in groups.items()}


def _on(cluster: str) -> list[str]:
    return ["-M", cluster] if cluster else []


def _own_jobs(cluster: str, *flags: str) -> str:
    return slurm("squeue", *_on(cluster), "--noheader", "--all", f"--user={os.getuid()}", *flags)


def array_limit(clusters: str = "") -> int:
    """The most tasks that one array may have, numbered from 0. It is 0 if arrays are off."""
    names = [""] if clusters == "all" else clusters.split(",")  # scontrol takes one at a time
    limits = re.findall(
        r"(?:^MaxArraySize\s*=\s*|\bmax_array_tasks=)(\d+)",
        "".join(slurm("scontrol", *_on(name), "show", "config") for name in names),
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
