"""Running or resuming a search, on a sweep's launches, records and jobs."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from rankpin.common.errors import RankpinError
from rankpin.jobs.exec.execute import locate
from rankpin.jobs.report.rows import score
from rankpin.jobs.search.race import OutOfTimeError, Race, Timing, most_runs
from rankpin.jobs.search.spec import Candidates, SearchSpec
from rankpin.jobs.slurm import queue
from rankpin.jobs.sweep.folder import Folder, Sweep, read_sweep
from rankpin.jobs.sweep.points import Method, Point
from rankpin.jobs.sweep.ranks.launch_folder import LaunchSpec
from rankpin.jobs.sweep.records import Record
from rankpin.jobs.sweep.running import runner
from rankpin.jobs.sweep.running.command_run import NO_MATCH
from rankpin.jobs.sweep.running.launch import SweepLaunch
from rankpin.jobs.sweep.running.provenance import check_resumption
from rankpin.jobs.sweep.running.rank_launcher import RankLauncher
from rankpin.jobs.sweep.running.submission import (
    DEFAULT_SECONDS,
    JobTask,
    Submission,
    new_job,
    queued,
)
from rankpin.jobs.sweep.search_state import CUT_OFF, MOST_ROUNDS, SearchState
from rankpin.jobs.sweep.user_command import UserCommand
from rankpin.mapper.binding import mps

_JOB_OVERHEAD_SECONDS = 300  # beyond the budget, for starting and for ending the last run
_MOST_UNMATCHED = 4  # first runs in which the pattern is not found, before it is taken as wrong


@dataclass
class SearchRunner:
    spec: SearchSpec
    folder: Folder
    launcher: RankLauncher
    retry: bool = False  # the candidates that failed
    done: int = 0  # runs
    total: int = 0  # the most that there can be

    @classmethod
    def of_task(cls, folder: Folder, task: JobTask) -> Self:
        assert task.search
        spec = SearchSpec.from_json(task.search["spec"])
        return cls(spec, folder, task.launcher, task.search["retry"])

    def candidates_here(self) -> Candidates:
        node = self.launcher.compute_node()
        has_mps = any(gpu.vendor == "nvidia" for gpu in node.gpus) and self.launcher.finds(
            mps.CONTROL
        )
        return self.spec.candidates(node, has_mps)

    def run_here(self, listener: runner.ProgressListener, *, in_job: bool = False) -> None:
        if not in_job and self._is_queued(listener):
            return
        candidates = self.candidates_here()
        for note in candidates.notes:
            listener.note(note)
        self.launcher.refuse_early(candidates.points)
        _require_program(candidates.points[0])
        with runner.holding(self.folder, "search", self, listener):
            self._race(candidates, listener)

    def submission(self) -> Submission:
        """One job, since a race is between runs on the same nodes."""
        budget = self.spec.limits.budget
        seconds = budget + _JOB_OVERHEAD_SECONDS if budget < math.inf else DEFAULT_SECONDS
        path = self.folder.new_job_path()
        job = new_job(self.spec.job, self.spec.name, path, self.spec.nodes, seconds)
        search = {"spec": self.spec.to_json(), "retry": self.retry}
        return Submission(path, job, [JobTask([], Method(), self.launcher, search)])

    def submit(self, listener: runner.ProgressListener) -> None:
        if self._is_queued(listener):  # asked first, since a running job holds the folder
            return
        with runner.holding(self.folder, "search", self, listener):
            if runner.living_tasks(self.folder):
                return
            before = read_sweep(self.folder.path) if self.folder.manifest.exists() else None
            if before and not (self.spec.job.modules or self.spec.job.spack_environment):
                self._check_before_queueing(before, listener)
            # Until the job starts, the folder must not show an earlier search as this one's result.
            state = SearchState((), tried=before.search.tried if before and before.search else ())
            job = self.submission().submit()
            self._publish([], state)
            listener.note(f"submitted job {queue.number_of(job)}")

    def _check_before_queueing(self, before: Sweep, listener: runner.ProgressListener) -> None:
        """The job would refuse a changed program or input too, but only after its wait."""
        again = [each for each in before.results if self.spec.includes(each.point.workload)]
        records = [record for each in again for record in each.records]
        for warning in check_resumption(records, [each.point for each in again]):
            listener.note(warning)

    def _is_queued(self, listener: runner.ProgressListener) -> bool:
        if any(task.alive and not task.ending for task in queued(self.folder)):
            listener.note("following the job that was submitted for this folder earlier")
            return True
        return False

    def refresh(self) -> None:
        """Count what a job has done."""
        sweep = read_sweep(self.folder.path)
        self.done = sweep.runs
        ended = sweep.search and sweep.search.ended
        self.total = sweep.runs if ended else max(sweep.runs, most_runs(len(sweep.results)))

    def _race(self, candidates: Candidates, listener: runner.ProgressListener) -> None:
        points = {point.id: point for point in candidates.points}
        state = SearchState(tuple(point.id for point in candidates.baselines))
        if self.folder.manifest.exists() and (before := read_sweep(self.folder.path).search):
            state = replace(state, tried=before.tried)
        records = self._earlier_records(points, state, listener)
        self._publish(candidates.points, state)
        self.total = most_runs(len(points))
        replayed: list[Record] = []

        def measure(candidate: str, repeat: int, cutoff: float, time_left: float) -> Timing:
            if (record := records.get((candidate, repeat))) is None:
                stage = "final round" if repeat >= MOST_ROUNDS else f"round {repeat + 1}"
                listener.running(self, stage)
                record = self._run(points[candidate], repeat, cutoff, time_left, listener)
            self.done += 1
            self.total = max(self.total, self.done)
            if (candidate, repeat) not in records:
                listener.recorded(self, record)
            replayed.append(record)
            _require_a_match(replayed)
            return Timing(_score(record), record.seconds)

        race = Race(list(points), state, measure, self.spec.limits)
        race.run(lambda state: self._publish(candidates.points, state))
        self.total = self.done
        listener.running(self, "")

    def _earlier_records(
        self, points: Mapping[str, Point], state: SearchState, listener: runner.ProgressListener
    ) -> dict[tuple[str, int], Record]:
        results = self.folder.sweep("", list(points.values()), state.repeats).results
        records = [record for result in results for record in result.records]
        for warning in check_resumption(records, points.values()):
            listener.note(warning)
        for record in records if self.retry else ():
            if record.status != "ok":
                self.folder.record_path(record.point, record.repeat).unlink()
        kept = [record for record in records if record.status == "ok" or not self.retry]
        if kept:
            listener.note(f"{len(kept)} runs are already finished")
        return {(record.point.id, record.repeat): record for record in kept}

    def _run(
        self,
        point: Point,
        repeat: int,
        cutoff: float,
        time_left: float,
        listener: runner.ProgressListener,
    ) -> Record:
        limit = min(self.spec.timeout, cutoff, time_left)
        if limit <= 0:
            raise OutOfTimeError
        records: list[Record] = []
        spec = LaunchSpec((point,), repeat, Method(timeout=limit))
        SweepLaunch(self.folder, spec, self.launcher).run(records.append, listener.note)
        (record,) = records
        if record.status == "timeout" and limit == time_left:
            raise OutOfTimeError  # no fault of the candidate's, so it leaves no record
        if record.status == "timeout" and limit == cutoff:
            reason = f"{CUT_OFF} after {limit:.1f} s, far behind the fastest so far"
            record = replace(record, error=reason)
        self.folder.write_record(record)
        return record

    def _publish(self, points: Sequence[Point], state: SearchState) -> None:
        self.folder.write_manifest(self.spec.name, state.repeats, points, self.spec.job, state)


def _require_program(point: Point) -> None:
    command = UserCommand.of(point)
    if not (command.setup or command.inputs):  # either may supply it
        locate(command.words[0], {**os.environ, **point.config.variables})


def _score(record: Record) -> float | None:
    """A figure of zero or less has no ratio to another, so it drops out as a failure does."""
    if record.metric is None or record.figure <= 0:
        return None
    return score(record.figure, record.metric)


def _require_a_match(records: list[Record]) -> None:
    if len(records) == _MOST_UNMATCHED and all(NO_MATCH in (r.error or "") for r in records):
        raise RankpinError(
            f"in each of the first {len(records)} runs, {records[0].error};"
            " correct the pattern, or see the output in the folder's logs"
        )
