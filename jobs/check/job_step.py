"""One node's part in checking a Slurm job: python -m THIS SECONDS REPORT_SECONDS [TOPOLOGY].

It runs as one more step of the job, and prints reports on the job's ranks on this node.
"""

import os
import re
import socket
import sys
import time
from collections.abc import Collection
from dataclasses import dataclass, replace

from rankpin.common import procfs
from rankpin.common.errors import RankpinError
from rankpin.common.grouping import grouped
from rankpin.common.programs import output_of
from rankpin.jobs.check.node_report import NodeReport
from rankpin.jobs.check.ranks import launches_ranks, lone_process, outermost, ranks_from
from rankpin.jobs.check.watch import NodeWatch
from rankpin.mapper.binding.decide import whole_node
from rankpin.mapper.binding.local_rank import SLURM, LocalRank
from rankpin.mapper.binding.observe import Observation, identify

STEP_NAME = "rankpin-check"
SCRIPT_STEPS = ("batch", "interactive")  # a batch script, and the shell that salloc may open
PIECE, END = "rankpin-report ", "rankpin-report-end"
_PIECE_LENGTH = 800  # srun passes on lines this short whole


@dataclass(frozen=True)
class _Task:
    """A process that slurmstepd started."""

    pid: int
    step: str
    local_id: int
    global_id: int


def ranks_of_job(job: str, host: str, ignored: Collection[int]) -> list[Observation]:
    """Those of all its steps. Where there is none, a batch script that starts none is the rank."""
    tasks = [task for task in _tasks(job, host) if task.pid not in ignored]
    ranks = []
    for step, alike in grouped(tasks, lambda task: task.step).items():
        for task in alike:
            known = _as_rank(task, len(alike)) if step.isdecimal() else None
            ranks += [replace(rank, step=step) for rank in ranks_from(task.pid, known, ignored)]
    # What a rank has left behind carries its variables, and is no second rank.
    places = {(rank.launcher, rank.rank) for rank in ranks}
    ranks += [r for r in _strays(job, host, tasks, ignored) if (r.launcher, r.rank) not in places]
    if not ranks:
        scripts = [task for task in tasks if task.step in SCRIPT_STEPS]
        working = [task for task in scripts if not launches_ranks(task.pid, ignored)]
        ranks = [replace(lone_process(task.pid), step=task.step) for task in working]
    return [replace(rank, host=host) for rank in outermost(ranks)]


def _tasks(job: str, host: str) -> list[_Task]:
    """Slurm knows its tasks whatever they have done to their variables."""
    listing = output_of(["scontrol", "listpids", job, host]) or ""
    rows = re.findall(r"^ *(\d+) +\d+ +(\w+) +(\d+) +(\d+) *$", listing, re.MULTILINE)
    return [_Task(int(pid), step, int(local), int(world)) for pid, step, local, world in rows]


def _as_rank(task: _Task, tasks: int) -> Observation:
    local = LocalRank(SLURM, task.local_id, max(tasks, task.local_id + 1), procfs.parent(task.pid))
    return replace(identify(task.pid, {}, local), rank=task.global_id)


def _strays(job: str, host: str, tasks: list[_Task], ignored: Collection[int]) -> list[Observation]:
    """Ranks below no task: those of an mpirun that came by ssh, or all if scontrol is missing."""
    covered = {pid for task in tasks for pid in (task.pid, *procfs.descendants(task.pid))}
    covered.update(ignored)
    ours = set()
    for pid in set(procfs.processes()) - covered:
        environ = procfs.environment(pid)
        if environ.get("SLURM_JOB_ID") == job and environ.get("SLURMD_NODENAME", host) == host:
            ours.add(pid)
    roots = sorted(pid for pid in ours if procfs.parent(pid) not in ours)
    return [
        rank
        for pid in roots
        for rank in ranks_from(pid, ignored=ignored)
        if not tasks or rank.launcher != SLURM.name  # Slurm listed all of its own
        if rank.host in (host, socket.gethostname())  # one machine may run several slurmds
    ]


def _own_processes() -> set[int]:
    """Every check's steps, and its srun and client too, which may run within the job."""
    own = set()
    for pid in procfs.processes():
        words = procfs.read(pid, "cmdline").split("\0")
        if f"--job-name={STEP_NAME}" in words:
            own |= {pid, procfs.parent(pid)}
        elif __spec__.name in words:
            own.add(pid)
    return own


def _send(report: NodeReport) -> None:
    word = report.encode()
    pieces = (word[at : at + _PIECE_LENGTH] for at in range(0, len(word), _PIECE_LENGTH))
    print(*(PIECE + piece for piece in pieces), END, sep="\n", flush=True)


def _main(seconds: float, report_seconds: float, topology: str | None) -> None:
    node, host = whole_node(topology), os.environ["SLURMD_NODENAME"]
    job, ignored = NodeReport.of_job(host, node, procfs.affinity(0), os.environ), _own_processes()
    watch = NodeWatch(ranks_of_job(os.environ["SLURM_JOB_ID"], host, ignored), node, ignored)
    due = 0.0
    for latest in watch.run(seconds):
        if time.monotonic() >= due and seconds > 1:
            due = time.monotonic() + 0.9 * report_seconds
            _send(job.having(latest, watch.gpus.in_use))
    _send(job.having(watch.summary(), watch.gpus.in_use))


if __name__ == "__main__":
    try:
        _main(float(sys.argv[1]), float(sys.argv[2]), next(iter(sys.argv[3:]), None))
    except RankpinError as error:
        sys.exit(str(error))
