"""One launch: start its ranks, and turn what they hand back into records."""

import contextlib
import datetime
import functools
import os
import select
import shutil
import signal
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace

from rankpin.common.errors import RankpinError, warn
from rankpin.envs.active import active_identity
from rankpin.jobs.launchers.supervise import handling, launched
from rankpin.jobs.sweep.folder import Folder
from rankpin.jobs.sweep.points import Point
from rankpin.jobs.sweep.ranks.launch_folder import LaunchFolder, LaunchSpec
from rankpin.jobs.sweep.ranks.rank_result import RankResult, record_of
from rankpin.jobs.sweep.records import Figure, Record
from rankpin.jobs.sweep.running import failure
from rankpin.jobs.sweep.running.command_run import CommandRun
from rankpin.jobs.sweep.running.failure import RunError
from rankpin.jobs.sweep.running.provenance import input_fingerprints, provenance_of
from rankpin.jobs.sweep.running.rank_launcher import RankLauncher

LOG_BYTES = 1 << 20  # of a point's output, the end is kept
START_SECONDS = 300.0  # for thousands of ranks to load Python from a shared file system
MOST_TRIES = 3
_FROZEN_SECONDS = 5.0  # overslept in one poll: a cgroup's freezer stops us with no signal
_EXIT_SECONDS = 10.0
_POLL_SECONDS = 0.05


class _Output:
    """The end of what a launcher prints, in memory, so that a full disk cannot fail a point."""

    def __init__(self) -> None:
        self.tail = bytearray()
        self._untaken = 0

    def add(self, chunk: bytes) -> None:
        self.tail += chunk
        self._untaken += len(chunk)
        del self.tail[:-LOG_BYTES]

    def listen(self, process: "subprocess.Popen[bytes]", seconds: float) -> bool:
        """Collect for that long, or until the launcher has ended. False once it has."""
        assert process.stdout is not None
        pipe, deadline = process.stdout.fileno(), time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            running = process.poll() is None
            if not self._read(pipe, min(left, _POLL_SECONDS) if running else 0) and not running:
                return False
        return process.poll() is None

    def take(self) -> bytes:
        """What is new since the last call."""
        new, self._untaken = self._untaken, 0
        return bytes(self.tail[-new:]) if new else b""

    def _read(self, pipe: int, timeout: float) -> bool:
        if not select.select([pipe], [], [], timeout)[0]:
            return False
        if not (chunk := os.read(pipe, 1 << 16)):
            time.sleep(timeout / 10)  # closed, and the exit is near
        self.add(chunk)
        return bool(chunk)


class SweepLaunch:
    def __init__(self, folder: Folder, spec: LaunchSpec, launcher: RankLauncher) -> None:
        self._folder, self._spec, self._launcher = folder, spec, launcher

    def run(self, keep: Callable[[Record], None], note: Callable[[str], None] = warn) -> None:
        """Hand `keep` a record for each point in turn. One that fails ends the launch.

        A run that was suspended, or killed from outside, says nothing of its point and is repeated.
        """
        spec, tries = self._spec, Counter[Point]()
        while True:
            attempt = _Attempt(self._folder, spec, self._launcher)
            if (disturbed := attempt.run(keep)) is None:
                return
            failure.require_living_job()
            tries[disturbed.point] += 1
            if tries[disturbed.point] == MOST_TRIES:
                error = (
                    f"each of {MOST_TRIES} tries was disturbed, and in the last {disturbed.error}"
                )
                keep(attempt.completed(replace(disturbed, error=error)))
                return
            note(f"running a point again, since {disturbed.error}")
            spec = replace(spec, points=spec.points[spec.points.index(disturbed.point) :])


class _Attempt:
    def __init__(self, folder: Folder, spec: LaunchSpec, launcher: RankLauncher) -> None:
        self._folder, self._spec, self._launcher = folder, spec, launcher
        first, scratch = spec.points[0], f"launches/{os.urandom(8).hex()}.launch"
        self._scratch = LaunchFolder(folder.path.absolute() / scratch)
        self._command, self._launcher_argv = launcher.command(first, self._scratch.path)
        self._own = CommandRun(folder, first, spec.repeat) if first.workload.is_command else None
        self._output = _Output()
        self._began = datetime.datetime.now(datetime.UTC)
        self._was_stopped = False

    def run(self, keep: Callable[[Record], None]) -> Record | None:
        """Returns the failure of a run that was disturbed, which `keep` has not been given."""
        point = self._spec.points[0]
        try:
            if self._own:
                self._own.prepare(self._output.add)
            with self._started() as process:
                for index, point in enumerate(self._spec.points):
                    keep(self.completed(self._measured(point, self._await(index, point, process))))
        except RunError as error:
            record = Record(point, self._spec.repeat, error.outcome, error=error.reason)
            if error.disturbed:
                return record
            keep(self.completed(record))
        return None

    def completed(self, record: Record) -> Record:
        """With its log and its circumstances."""
        log = self._output.take()
        if record.status != "ok":  # all of the output, since ranks' lines arrive in any order
            last = f"\nrankpin: {record.status}: {record.error}\n"
            log = bytes(self._output.tail) + os.fsencode(last)
        began, self._began = self._began, datetime.datetime.now(datetime.UTC)
        return replace(
            record,
            started=began.isoformat(timespec="milliseconds"),
            seconds=(self._began - began).total_seconds(),
            log=self._folder.write_log(record.point, record.repeat, log) if log else None,
            launch=self._launcher_argv,
            job=os.environ.get("SLURM_JOB_ID"),
            spack=_spack(os.environ.get("SPACK_ENV")),
            provenance=provenance_of(record.point) if self._own else None,
            inputs=input_fingerprints(record.point) if self._own else {},
            run_options=self._launcher.run_options(),
        )

    @contextlib.contextmanager
    def _started(self) -> Iterator["subprocess.Popen[bytes]"]:
        try:
            self._scratch.path.mkdir()
        except OSError as error:
            raise RankpinError(f"cannot write {self._folder.path}: {error.strerror}") from error
        heard = [signal.SIGCONT] if threading.current_thread() is threading.main_thread() else []
        pipe, merged = subprocess.PIPE, subprocess.STDOUT
        try:
            directory = self._own.fresh_directory if self._own else None
            self._scratch.write_spec(replace(self._spec, directory=directory))
            with (
                handling(heard, self._note_stop),
                launched(self._command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=merged) as p,
            ):
                yield p
        finally:
            shutil.rmtree(self._scratch.path, ignore_errors=True)

    def _note_stop(self, *_: object) -> None:
        self._was_stopped = True

    def _await(
        self, index: int, point: Point, process: "subprocess.Popen[bytes]"
    ) -> list[RankResult]:
        spec, kills = self._spec, failure.oom_kills()
        files = point.config.ranks if self._own else 1
        starting, running = index == 0, True
        limit = spec.method.timeout
        if starting:
            limit = spec.start_seconds or max(START_SECONDS, limit)
        since = time.monotonic()
        while True:
            results = self._scratch.read_results(index, files)
            if starting and self._scratch.has_started():
                starting, limit, since = False, spec.method.timeout, time.monotonic()
            late = results is None and time.monotonic() - since > limit
            # A rank's word counts only at the end: a launcher that aborts sends SIGCONT too.
            over = results is not None or late
            suspended = self._was_stopped or (over and self._scratch.was_suspended())
            if suspended or (late and failure.job_is_suspended()):
                raise RunError("it was suspended", disturbed=True)
            if results is not None:
                break
            if not running:
                raise self._failure(
                    point, process.returncode, failure.oom_kills() - kills, starting
                )
            if late:
                reason = "the ranks had not started" if starting else "no result"
                raise RunError(f"{reason} after {limit:g} s", "timeout")
            before = time.monotonic()
            running = self._output.listen(process, _POLL_SECONDS)
            if time.monotonic() - before > _FROZEN_SECONDS:
                self._note_stop()
        if point is spec.points[-1]:
            self._output.listen(process, _EXIT_SECONDS)
        return results

    def _failure(self, point: Point, returncode: int, oom_kills: int, starting: bool) -> RunError:
        text = self._output.tail.decode(errors="replace")
        if not (self._own or point.config.env or self._folder.names_in("records")):
            failure.refuse_unsuited_launcher(text)
        outcome, reason = failure.diagnose(returncode, text, oom_kills)
        killed = failure.was_killed_from_outside(returncode, text, started=not starting)
        return RunError(reason, outcome, disturbed=killed and outcome == "failed")

    def _measured(self, point: Point, results: list[RankResult]) -> Record:
        further: dict[str, Figure] = {}
        if self._own:
            results, further = self._own.measured(results)
        record, node = record_of(point, self._spec.repeat, results), results[0].node
        return replace(
            record, further=further, node=self._folder.write_node(node) if node else None
        )


@functools.cache
def _spack(environment: str | None) -> dict[str, str | None] | None:
    """Read once, since a lock file runs to megabytes."""
    identity = active_identity()
    return asdict(identity) if identity else None
