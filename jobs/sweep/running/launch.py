"""One launch: start its ranks, and turn what they hand back into records."""

import contextlib
import datetime
import functools
import os
import select
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace

from rankpin.common.errors import RankpinError
from rankpin.envs.active import active_identity
from rankpin.jobs.launchers.supervise import launched
from rankpin.jobs.sweep.folder import Folder
from rankpin.jobs.sweep.points import Point
from rankpin.jobs.sweep.ranks.launch_folder import LaunchFolder, LaunchSpec
from rankpin.jobs.sweep.ranks.rank_result import RankResult, record_of
from rankpin.jobs.sweep.records import Record
from rankpin.jobs.sweep.running import failure
from rankpin.jobs.sweep.running.rank_launcher import RankLauncher

LOG_BYTES = 1 << 20  # of a point's output, the end is kept
START_SECONDS = 300.0  # for thousands of ranks to load Python from a shared file system
_EXIT_SECONDS = 10.0
_POLL_SECONDS = 0.05


class _Output:
    """The end of what a launcher prints, in memory, so that a full disk cannot fail a point."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdout is not None
        self._process, self._pipe = process, process.stdout.fileno()
        self.tail = bytearray()
        self._untaken = 0

    def listen(self, seconds: float) -> bool:
        """Collect for that long, or until the launcher has ended. False once it has."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            running = self._process.poll() is None
            if not self._read(min(left, _POLL_SECONDS) if running else 0) and not running:
                return False
        return self._process.poll() is None

    def take(self) -> bytes:
        """What is new since the last call."""
        new, self._untaken = self._untaken, 0
        return bytes(self.tail[-new:]) if new else b""

    def _read(self, timeout: float) -> bool:
        if not select.select([self._pipe], [], [], timeout)[0]:
            return False
        if not (chunk := os.read(self._pipe, 1 << 16)):
            time.sleep(timeout / 10)  # closed, and the exit is near
        self.tail += chunk
        self._untaken += len(chunk)
        del self.tail[:-LOG_BYTES]
        return bool(chunk)


class SweepLaunch:
    def __init__(self, folder: Folder, spec: LaunchSpec, launcher: RankLauncher) -> None:
        self._folder, self._spec = folder, spec
        scratch = f"launches/{os.urandom(8).hex()}.launch"
        self._scratch = LaunchFolder(folder.path.absolute() / scratch)
        self._command, self._launcher_argv = launcher.command(spec.points[0], self._scratch.path)

    def run(self, keep: Callable[[Record], None]) -> None:
        """Hand `keep` a record for each point in turn. One that fails ends the launch."""
        with self._started() as process:
            output = _Output(process)
            for index, point in enumerate(self._spec.points):
                started = datetime.datetime.now(datetime.UTC)
                record = self._await(index, point, process, output)
                log = output.take() if record.status == "ok" else self._failure_log(record, output)
                keep(self._completed(record, started, log))
                if record.status != "ok":
                    return

    @contextlib.contextmanager
    def _started(self) -> Iterator["subprocess.Popen[bytes]"]:
        try:
            self._scratch.path.mkdir()
        except OSError as error:
            raise RankpinError(f"cannot write {self._folder.path}: {error.strerror}") from error
        try:
            self._scratch.write_spec(self._spec)
            pipe, merged = subprocess.PIPE, subprocess.STDOUT
            with launched(self._command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=merged) as p:
                yield p
        finally:
            shutil.rmtree(self._scratch.path, ignore_errors=True)

    def _await(
        self, index: int, point: Point, process: "subprocess.Popen[bytes]", output: _Output
    ) -> Record:
        spec, kills = self._spec, failure.oom_kills()
        files = point.config.ranks if point.workload.is_command else 1
        starting, running = index == 0, True
        limit = spec.method.timeout
        if starting:
            limit = spec.start_seconds or max(START_SECONDS, limit)
        since = time.monotonic()
        while (results := self._scratch.read_results(index, files)) is None:
            if not running:
                return self._failed(point, process.returncode, output, failure.oom_kills() - kills)
            if starting and self._scratch.has_started():
                starting, limit, since = False, spec.method.timeout, time.monotonic()
            if time.monotonic() - since > limit:
                reason = f"{'the ranks had not started' if starting else 'no result'} after"
                return Record(point, spec.repeat, "timeout", error=f"{reason} {limit:g} s")
            running = output.listen(_POLL_SECONDS)
        if point is spec.points[-1]:
            output.listen(_EXIT_SECONDS)
        return self._measured(point, results)

    def _failed(self, point: Point, returncode: int, output: _Output, oom_kills: int) -> Record:
        text = output.tail.decode(errors="replace")
        if not (point.workload.is_command or point.config.env or self._folder.names_in("records")):
            failure.refuse_unsuited_launcher(text)
        outcome, reason = failure.diagnose(returncode, text, oom_kills)
        return Record(point, self._spec.repeat, outcome, error=reason)

    def _measured(self, point: Point, results: list[RankResult]) -> Record:
        if not any(result.samples for result in results):
            reason = "the pattern matches nothing that the command printed"
            return Record(point, self._spec.repeat, "failed", error=reason)
        record, node = record_of(point, self._spec.repeat, results), results[0].node
        return replace(record, node=self._folder.write_node(node) if node else None)

    def _failure_log(self, record: Record, output: _Output) -> bytes:
        """All of the launch's output, since ranks' lines arrive in no fixed order."""
        return bytes(output.tail) + os.fsencode(f"\nrankpin: {record.status}: {record.error}\n")

    def _completed(self, record: Record, started: datetime.datetime, log: bytes) -> Record:
        return replace(
            record,
            started=started.isoformat(timespec="milliseconds"),
            seconds=(datetime.datetime.now(datetime.UTC) - started).total_seconds(),
            log=self._folder.write_log(record.point, record.repeat, log) if log else None,
            launch=self._launcher_argv,
            job=os.environ.get("SLURM_JOB_ID"),
            spack=_spack(os.environ.get("SPACK_ENV")),
        )


@functools.cache
def _spack(environment: str | None) -> dict[str, str | None] | None:
    """Read once, since a lock file runs to megabytes."""
    identity = active_identity()
    return asdict(identity) if identity else None
