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
from rankpin.jobs.sweep.folder import Folder
from rankpin.jobs.sweep.points import Point
from rankpin.jobs.sweep.records import Record
from rankpin.jobs.sweep.running import lease, schedule
from rankpin.jobs.sweep.running.launch import Launch
from rankpin.jobs.sweep.running.ledger import Ledger
from rankpin.jobs.sweep.running.starter import Starter
from rankpin.jobs.sweep.running.submission import (
    Queued,
    Task,
    queued,
    read_task,
    submissions,
)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0  # between questions to Slurm's controller
_ENDING_SECONDS = 300  # for Slurm to clear away a job that was cancelled just now
_PATIENCE = 10  # unanswered questions in a row


class Watcher(Protocol):
    def note(self, message: str) -> None: ...

    def running(self, ledger: Ledger, what: str) -> None: ...

    def waiting(self, ledger: Ledger, what: str) -> None: ...

    def recorded(self, ledger: Ledger, record: Record) -> None: ...


@dataclass(frozen=True)
class Campaign:
    file: SweepFile
    ledger: Ledger
    starter: Starter
    retry: bool = False  # the points that failed

    def run_here(self, watcher: Watcher) -> None:
        self.ledger.refresh(retry=self.retry)
        if unfinished := self.ledger.unfinished():
            self.starter.refuse_early(unfinished)
        with self._claimed(watcher) as points:
            run(Task(points, self.file.method, self.starter), self.ledger, watcher)

    def submit(self, watcher: Watcher) -> None:
        """All of the jobs, or none."""
        limit = queue.array_limit()
        with self._claimed(watcher) as points:
            sent: list[str] = []
            for submission in submissions(self.file, self.ledger, points, self.starter, limit):
                try:
                    sent.append(submission.submit())
                except RankpinError:
                    shutil.rmtree(submission.path, ignore_errors=True)
                    queue.cancel(sent)
                    raise
                watcher.note(f"submitted job {sent[-1]}: {submission.summary}")

    def follow(self, watcher: Watcher) -> None:
        """Return once none of the folder's jobs is alive."""
        pause, unanswered = _FIRST_PAUSE, 0
        while True:
            try:
                tasks, unanswered = queued(self.ledger.folder), 0
            except RankpinError:
                if (unanswered := unanswered + 1) == _PATIENCE:
                    raise
            else:
                self.ledger.refresh()
                watcher.waiting(self.ledger, _census(tasks))
                if not any(task.alive for task in tasks):
                    break
            time.sleep(pause)
            pause = min(1.1 * pause, _LONGEST_PAUSE)
        for task in tasks:
            if task.status:
                output = self.ledger.folder.path / "logs" / f"{task.label}.out"
                watcher.note(f"job {task.label} ended as {task.status.state}; see {output}")

    @contextlib.contextmanager
    def _claimed(self, watcher: Watcher) -> Iterator[list[Point]]:
        """Hold the folder, and give the points that are ours to run."""
        ledger, folder = self.ledger, self.ledger.folder

        def waiting(holder: str) -> None:
            watcher.waiting(ledger, f"waiting for the sweep in {holder}")

        folder.refuse_foreign_manifest()
        folder.create()
        with lease.held(folder.path / "locks", waiting):
            folder.write_manifest(self.file.name, ledger.repeats, ledger.points)
            # Jobs before records: a job that ends in between has written all of its own.
            taken = {point.id for task in _living_tasks(folder) for point in task.points}
            ledger.refresh(retry=self.retry)
            ledger.remove_retried()
            if ledger.done:
                watcher.note(f"{ledger.done} of {ledger.total} runs are already finished")
            if taken:
                watcher.note(f"{len(taken)} points are in jobs that were submitted earlier")
            yield [point for point in ledger.unfinished() if point.id not in taken]


def run(task: Task, ledger: Ledger, watcher: Watcher) -> None:
    def keep(record: Record) -> None:
        ledger.add(record)
        watcher.recorded(ledger, record)

    for order in schedule.orders(task.points, task.method):
        while left := tuple(point for point in order.points if ledger.needs(point, order.repeat)):
            watcher.running(ledger, f"repeat {order.repeat + 1}, {order.setting.placement.name}")
            Launch(ledger.folder, replace(order, points=left), task.starter).run(keep)


def run_task(folder: Folder, name: str, watcher: Watcher) -> None:
    """What a submitted job does, and does again when it is requeued."""
    path = folder.path / "jobs" / f"{name}.json"
    if (task := read_task(path)) is None:
        watcher.note("this job's points are finished, or were given to another job")
        return
    task.starter.refuse_early(task.points)
    ledger = Ledger(folder, task.points, task.method.repeats)
    ledger.refresh()
    run(task, ledger, watcher)
    path.unlink(missing_ok=True)


def cancel(folder: Folder) -> tuple[str | None, list[str]]:
    """Stop the sweep's process and its jobs, and name them. Finished points stay."""
    folder.create()
    holder = lease.holder(folder.path / "locks")
    with lease.held(folder.path / "locks", lambda _: None, evict=True):
        jobs = sorted({task.status.job for task in queued(folder) if task.status and task.alive})
        queue.cancel(jobs)
    return holder, jobs


def _living_tasks(folder: Folder) -> list[Task]:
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


def _census(tasks: Sequence[Queued]) -> str:
    """Such as `2 jobs running, 5 pending (Priority)`."""
    statuses = [task.status for task in tasks if task.status and task.alive]
    return ", ".join(
        f"{len(alike)} {alike[0].state.lower()}" + f" ({alike[0].reason})" * bool(alike[0].reason)
        for alike in grouped(statuses, lambda status: status.state).values()
    )
