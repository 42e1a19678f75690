"""Running or resuming a sweep: whatever has no record, and is in no living job, runs next."""

import contextlib
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from rankpin.common.errors import RankpinError
from rankpin.common.grouping import grouped
from rankpin.jobs.slurm import queue
from rankpin.jobs.sweep.file.read import SweepFile
from rankpin.jobs.sweep.folder import Folder, Kind
from rankpin.jobs.sweep.points import Point
from rankpin.jobs.sweep.records import Record
from rankpin.jobs.sweep.running import lease, schedule
from rankpin.jobs.sweep.running.launch import SweepLaunch
from rankpin.jobs.sweep.running.provenance import check_resumption
from rankpin.jobs.sweep.running.rank_launcher import RankLauncher, require_inputs, require_mpi4py
from rankpin.jobs.sweep.running.submission import (
    JobTask,
    QueuedTask,
    clusters_of,
    queued,
    read_task,
    submissions,
)
from rankpin.jobs.sweep.running.tracker import RunTracker

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0  # between questions to Slurm's controller
_ENDING_SECONDS = 300  # for Slurm to clear away a job that was cancelled just now
_MOST_UNANSWERED = 10  # unanswered questions in a row


class RunCount(Protocol):
    done: int
    total: int

    def refresh(self) -> None:
        """Take in what other processes have done."""


class ProgressListener(Protocol):
    def note(self, message: str) -> None: ...

    def running(self, count: RunCount, what: str) -> None: ...

    def waiting(self, count: RunCount, what: str) -> None: ...

    def recorded(self, count: RunCount, record: Record) -> None: ...


@dataclass(frozen=True)
class SweepRunner:
    file: SweepFile
    tracker: RunTracker
    launcher: RankLauncher
    retry: bool = False  # the points that failed

    def run_here(self, listener: ProgressListener) -> None:
        self.tracker.refresh(retry=self.retry)
        if unfinished := self.tracker.unfinished():
            self.launcher.refuse_early(unfinished)
        _check_resumption(self.tracker, listener)
        with self._claimed(listener) as points:
            _run(JobTask(points, self.file.method, self.launcher), self.tracker, listener)

    def submit(self, listener: ProgressListener) -> None:
        """All of the jobs, or none."""
        job = self.file.job
        self.tracker.refresh(retry=self.retry)
        require_mpi4py(self.tracker.points, loadable=False)
        require_inputs(self.tracker.unfinished())
        if not (job.modules or job.spack_environment):  # or else only the job finds its program
            _check_resumption(self.tracker, listener)
        limit = queue.array_limit(clusters_of(job))
        with self._claimed(listener) as points:
            sent: list[str] = []
            for submission in submissions(self.file, self.tracker, points, self.launcher, limit):
                try:
                    sent.append(submission.submit())
                except RankpinError:
                    queue.cancel(sent)
                    raise
                listener.note(f"submitted job {queue.number_of(sent[-1])}: {submission.summary}")

    @contextlib.contextmanager
    def _claimed(self, listener: ProgressListener) -> Iterator[list[Point]]:
        """Hold the folder, and give the points that are ours to run."""
        tracker, folder = self.tracker, self.tracker.folder
        with holding(folder, "sweep", tracker, listener):
            folder.write_manifest(self.file.name, tracker.repeats, tracker.points, self.file.job)
            # Jobs before records: a job that ends in between has written all of its own.
            taken = {point.id for task in living_tasks(folder) for point in task.points}
            tracker.refresh(retry=self.retry)
            tracker.remove_retried()
            if tracker.done:
                listener.note(f"{tracker.done} of {tracker.total} runs are already finished")
            if taken:
                listener.note(f"{len(taken)} points are in jobs that were submitted earlier")
            yield [point for point in tracker.unfinished() if point.id not in taken]


def holding(
    folder: Folder, kind: Kind, count: RunCount, listener: ProgressListener
) -> contextlib.AbstractContextManager[None]:
    """Make the folder, and wait until no other process is at work in it."""
    folder.refuse_foreign_manifest(kind)
    folder.create()
    return lease.held(
        folder.path / "locks",
        lambda who: listener.waiting(count, f"waiting for the sweep in {who}"),
    )


def follow(folder: Folder, count: RunCount, listener: ProgressListener) -> None:
    """Return once none of the folder's jobs is alive."""
    pause, unanswered = _FIRST_PAUSE, 0
    while True:
        try:
            tasks, unanswered = queued(folder), 0
        except RankpinError:
            if (unanswered := unanswered + 1) == _MOST_UNANSWERED:
                raise
        else:
            count.refresh()
            listener.waiting(count, _queue_summary(tasks))
            if not any(task.alive for task in tasks):
                break
        time.sleep(pause)
        pause = min(1.1 * pause, _LONGEST_PAUSE)
    for task in tasks:
        if task.status:
            output = folder.path / "logs" / f"{task.label}.out"
            listener.note(f"job {task.label} ended as {task.status.state}; see {output}")


def run_task(folder: Folder, task: JobTask, listener: ProgressListener) -> None:
    """What a submitted job does, and does again when it is requeued."""
    task.launcher.refuse_early(task.points)
    tracker = RunTracker(folder, task.points, task.method.repeats)
    tracker.refresh()
    _check_resumption(tracker, listener)
    _run(task, tracker, listener)


def _check_resumption(tracker: RunTracker, listener: ProgressListener) -> None:
    for warning in check_resumption(tracker.earlier_records(), tracker.unfinished()):
        listener.note(warning)


def _run(task: JobTask, tracker: RunTracker, listener: ProgressListener) -> None:
    def keep(record: Record) -> None:
        tracker.add(record)
        listener.recorded(tracker, record)

    for spec in schedule.launches(task.points, task.method):
        while left := tuple(point for point in spec.points if tracker.needs(point, spec.repeat)):
            listener.running(tracker, f"repeat {spec.repeat + 1}, {spec.config.placement.name}")
            launch = SweepLaunch(tracker.folder, replace(spec, points=left), task.launcher)
            launch.run(keep, listener.note)


def cancel(folder: Folder) -> tuple[str | None, list[str]]:
    """Stop the sweep's process and its jobs, and name them. Finished points stay."""
    folder.create()
    holder = lease.holder(folder.path / "locks")
    with lease.held(folder.path / "locks", lambda _: None, evict=True):
        jobs = sorted({task.status.job for task in queued(folder) if task.status and task.alive})
        queue.cancel(jobs)
    return holder, list(map(queue.number_of, jobs))


def living_tasks(folder: Folder) -> list[JobTask]:
    """Withdraws the others, so that a job which is requeued by hand finds nothing to run twice."""
    tasks = queued(folder)
    deadline = time.monotonic() + _ENDING_SECONDS
    while any(task.ending for task in tasks) and time.monotonic() < deadline:
        time.sleep(1)
        tasks = queued(folder)
    for task in tasks:
        if not task.alive:
            task.path.unlink(missing_ok=True)
    living = [found for task in tasks if task.alive and (found := read_task(task.path))]
    for leftover in () if living else folder.path.glob("launches/*.launch"):
        shutil.rmtree(leftover, ignore_errors=True)
    return living


def _queue_summary(tasks: Sequence[QueuedTask]) -> str:
    """Such as `2 jobs running, 5 pending (Priority)`."""
    statuses = [task.status for task in tasks if task.status and task.alive]
    counts = []
    for state, alike in grouped(statuses, lambda status: status.state).items():
        reason = f" ({alike[0].reason})" if alike[0].reason else ""
        counts.append(f"{len(alike)} {state.lower()}{reason}")
    return ", ".join(counts)
