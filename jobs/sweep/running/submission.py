"""A sweep as Slurm jobs: a job or an array for each number of nodes.

jobs/TOKEN/job.json      the job's name, and its id once Slurm has given one
jobs/TOKEN/INDEX.json    one allocation's task. While this exists, nobody else runs its points
"""

import math
import os
import re
import shutil
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from rankpin.common.errors import RankpinError
from rankpin.common.files import write_atomically
from rankpin.common.formatting import counted
from rankpin.common.grouping import grouped
from rankpin.common.shell import shell_words
from rankpin.common.values import clock_seconds
from rankpin.envs.active import lasting_path
from rankpin.jobs.launchers.launcher import RANKPIN
from rankpin.jobs.slurm import batch, queue
from rankpin.jobs.sweep.file.read import SweepFile
from rankpin.jobs.sweep.folder import Folder, load, store
from rankpin.jobs.sweep.points import Method, Point
from rankpin.jobs.sweep.running import schedule
from rankpin.jobs.sweep.running.rank_launcher import RankLauncher
from rankpin.jobs.sweep.running.tracker import RunTracker

DEFAULT_ARRAY_LIMIT = 1001  # Slurm's own
DEFAULT_SECONDS = 3600
_OVERHEAD_SECONDS = 30  # of a launch


@dataclass(frozen=True)
class JobTask:
    points: Sequence[Point]
    method: Method
    launcher: RankLauncher
    search: Mapping[str, Any] | None = None  # a search has no points until it sees its node

    def to_json(self) -> dict[str, Any]:
        points = [point.to_json() for point in self.points]
        how = {"method": asdict(self.method), "starter": asdict(self.launcher)}
        return {"points": points, **how, "search": self.search}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        points = list(map(Point.from_json, document["points"]))
        launcher = RankLauncher(**document["starter"])
        return cls(points, Method(**document["method"]), launcher, document.get("search"))


@dataclass(frozen=True)
class Submission:
    path: Path
    job: batch.Job
    tasks: Sequence[JobTask]

    @property
    def script(self) -> str:
        folder = str(self.path.absolute().parent.parent)
        sweep = shell_words([lasting_path(RANKPIN[0]), *RANKPIN[1:], "sweep", folder])
        index = "$SLURM_ARRAY_TASK_ID" if self.job.array else "0"
        return batch.render(self.job, [f'exec {sweep} --task "{self.path.name}/{index}"'])

    @property
    def summary(self) -> str:
        if self.tasks[0].search:
            return f"one job of {counted(self.job.nodes, 'node')}"
        points = counted(sum(len(task.points) for task in self.tasks), "point")
        allocations = counted(len(self.tasks), "allocation")
        return f"{points} in {allocations} of {counted(self.job.nodes, 'node')}"

    @property
    def node_hours(self) -> float | None:
        """The most that Slurm can charge, unless there is no time limit."""
        seconds = clock_seconds(self.job.time or "")
        return len(self.tasks) * self.job.nodes * math.ceil(seconds / 60) / 60 if seconds else None

    def submit(self) -> str:
        try:
            self.path.mkdir()
        except OSError as error:
            raise RankpinError(f"cannot write {self.path}: {error.strerror}") from error
        about = {"name": self.job.name, "nodes": self.job.nodes, "clusters": clusters_of(self.job)}
        store(self.path / "job.json", about | {"id": None})
        write_atomically(self.path / "script.sh", self.script)
        for index, task in enumerate(self.tasks):
            store(self.path / f"{index}.json", task.to_json())
        try:
            job = queue.submit_to_cluster(self.script)
        except RankpinError:
            shutil.rmtree(self.path, ignore_errors=True)
            raise
        store(self.path / "job.json", about | {"id": job})
        return job


@dataclass(frozen=True)
class QueuedTask:
    """A task that was submitted and has not finished."""

    path: Path
    nodes: int
    status: queue.Status | None  # None if Slurm has forgotten it, or never heard of it

    @property
    def alive(self) -> bool:
        return self.status is not None and not self.status.ended

    @property
    def ending(self) -> bool:
        return self.status is not None and self.status.state == "COMPLETING"

    @property
    def label(self) -> str:
        if self.status is None:
            return "unknown"
        return queue.number_of(self.status.job) + (
            "" if self.status.index is None else f"_{self.status.index}"
        )


def submissions(
    file: SweepFile,
    tracker: RunTracker,
    points: Sequence[Point],
    launcher: RankLauncher,
    array_limit: int,
) -> list[Submission]:
    """The largest first, which Slurm is the likeliest to refuse."""
    planned = []
    for alike in grouped(points, lambda point: point.config.nodes).values():
        groups = schedule.allocations(alike, file.points_per_job, max(1, array_limit))
        runs = max(sum(tracker.left(point.id) for point in group) for group in groups)
        path = tracker.folder.new_job_path()
        job = _job(file, path, alike, len(groups), runs)
        planned.append(
            Submission(path, job, [JobTask(group, file.method, launcher) for group in groups])
        )
    return sorted(planned, key=lambda submission: -submission.job.nodes)


def queued(folder: Folder) -> list[QueuedTask]:
    """Reads only, so it is safe without the lease."""
    found = []
    for token in sorted(folder.names_in("jobs")):
        names = folder.names_in(f"jobs/{token}") if re.fullmatch("[0-9a-f]{8}", token) else set()
        indices = sorted(int(name[:-5]) for name in names if re.fullmatch(r"\d+\.json", name))
        if indices and "job.json" in names:
            path = folder.path / "jobs" / token
            about = load(path / "job.json", dict)
            found.append((path, about["nodes"], about["id"] or _id_of(about), indices))
    jobs = [job for _, _, job, _ in found if job] if shutil.which("squeue") else []
    known = {(status.job, status.index or 0): status for status in queue.statuses(jobs)}
    return [
        QueuedTask(path / f"{index}.json", nodes, known.get((job or "", index)))
        for path, nodes, job, indices in found
        for index in indices
    ]


def read_task(path: Path) -> JobTask | None:
    """None once it is finished or withdrawn."""
    try:
        return load(path, JobTask.from_json)
    except RankpinError:
        if os.path.exists(path):
            raise
        return None


def clusters_of(job: batch.Job) -> str:
    options = batch.extra_options(job)
    return options.get("clusters") or options.get("cluster", "")


def new_job(asked: batch.Job, name: str, path: Path, nodes: int, seconds: float) -> batch.Job:
    """For the tasks in `path`, with a limit of `seconds` unless one is `asked` for."""
    plain = re.sub(r"[^\w.-]+", "_", unicodedata.normalize("NFC", name))[:40]
    log = "%A_%a.out" if asked.array else "%j.out"
    return replace(
        asked,
        name=f"{plain}-{path.name}",
        nodes=nodes,
        time=asked.time or str(math.ceil(seconds / 60)),
        output=batch.output_in(path.parent.parent / "logs", log),
        directives=("--requeue", "--open-mode=append", *asked.directives),
    )


def _id_of(about: Mapping[str, Any]) -> str | None:
    """For a sweep that was killed between sbatch's answer and writing it down."""
    if not shutil.which("squeue"):
        return None
    return queue.job_named(about["name"], about.get("clusters", ""))


def _job(file: SweepFile, path: Path, points: Sequence[Point], tasks: int, runs: int) -> batch.Job:
    longest = file.method.timeout + _OVERHEAD_SECONDS
    seconds = min(runs * longest, max(DEFAULT_SECONDS, 2 * longest))
    array = batch.array_of(range(tasks), file.jobs_at_once) if tasks > 1 else None
    job = new_job(replace(file.job, array=array), file.name, path, points[0].config.nodes, seconds)
    if job.exclusive:
        return job
    configs = [point.config for point in points]
    cpus = max(config.ranks_per_node * (config.stated_threads or 1) for config in configs)
    return replace(job, ranks_per_node=cpus)
