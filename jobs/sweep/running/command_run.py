"""What surrounds one run of a user's command: its directory, its set-up, and its figures."""

import os
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rankpin.common.errors import RankpinError
from rankpin.jobs.launchers.launcher import Command
from rankpin.jobs.launchers.supervise import exit_status, launched
from rankpin.jobs.sweep.folder import Folder
from rankpin.jobs.sweep.points import Point
from rankpin.jobs.sweep.ranks.rank_result import RankResult
from rankpin.jobs.sweep.records import Figure
from rankpin.jobs.sweep.running.failure import (
    RunError,
    require_living_job,
    was_killed_from_outside,
    with_message,
)
from rankpin.jobs.sweep.scanning import REQUIRED, Scanner, number
from rankpin.jobs.sweep.user_command import UserCommand, from_anywhere, input_links

NO_MATCH = "matches nothing"
SETUP_SECONDS = 3600

_COMPARED_BYTES = 4096  # at the end of a file, to tell whether it was appended to or rewritten


class CommandRun:
    def __init__(self, folder: Folder, point: Point, repeat: int) -> None:
        self._point, self._command = point, UserCommand.of(point)
        self._directory = Path.cwd()
        if self._command.fresh_directory:
            self._directory = folder.run_directory(point, repeat).absolute()
        self._files: dict[str, _ResultFile] = {}

    @property
    def fresh_directory(self) -> str | None:
        return str(self._directory) if self._command.fresh_directory else None

    def prepare(self, log: Callable[[bytes], None]) -> None:
        if self._command.fresh_directory:
            self._make_directory()
        if self._command.setup:
            self._set_up(log)
        names = {figure.file for figure in self._command.figures.values()}
        self._files = {name: _ResultFile(self._directory / name) for name in names if name}

    def measured(self, results: Sequence[RankResult]) -> tuple[list[RankResult], dict[str, Figure]]:
        """The results with the main figure as their sample, and the further figures."""
        matches = [dict(result.matches) for result in results]
        for name, file in self._files.items():
            matches[0] |= file.matches(Scanner(self._command, name))
        if self._command.require and not any(REQUIRED in found for found in matches):
            raise RunError(f"the required pattern {self._command.require!r} {NO_MATCH}")
        main, *further = self._command.figures
        if self._command.figures[main].pattern:
            samples = self._samples(main, matches)
            results = [replace(r, samples=own) for r, own in zip(results, samples, strict=True)]
        return list(results), {name: self._figure(name, matches) for name in further}

    def _samples(self, name: str, matches: Sequence[Mapping[str, str]]) -> list[list[float]]:
        """For each rank, one or none."""
        if not any(name in found for found in matches):
            file = self._command.figures[name].file
            pattern = f"the pattern of {name}" if name else "the pattern"
            where = f"wrote to {file}" if file else "printed"
            raise RunError(f"{pattern} {NO_MATCH} that the command {where}")
        try:
            return [[number(found[name])] if name in found else [] for found in matches]
        except RankpinError as error:
            raise RunError(str(error)) from error

    def _figure(self, name: str, matches: Sequence[Mapping[str, str]]) -> Figure:
        metric = self._command.figures[name].metric
        values = [value for own in self._samples(name, matches) for value in own]
        worst = min(values) if metric.higher_is_better else max(values)
        return Figure(worst, metric.unit, metric.higher_is_better)

    def _make_directory(self) -> None:
        shutil.rmtree(self._directory, ignore_errors=True)  # of a try that was interrupted
        try:
            self._directory.mkdir(parents=True)
            for name, source in input_links(self._command, os.getcwd()).items():
                (self._directory / name).parent.mkdir(parents=True, exist_ok=True)
                (self._directory / name).symlink_to(source)
        except OSError as error:
            raise RankpinError(f"cannot prepare {self._directory}: {error.strerror}") from error

    def _set_up(self, log: Callable[[bytes], None]) -> None:
        program, *arguments = self._command.setup
        moved = ("/bin/sh", "-c", 'cd "$1" && shift && exec "$@"', "setup", str(self._directory))
        argv = (*moved, from_anywhere(program, os.getcwd()), *arguments)
        command = Command(argv, self._point.config.variables)
        pipe, merged = subprocess.PIPE, subprocess.STDOUT
        with launched(command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=merged) as process:
            try:
                output = process.communicate(timeout=SETUP_SECONDS)[0]
            except subprocess.TimeoutExpired as error:
                log(error.stdout or b"")
                reason = f"the set-up step had not ended after {SETUP_SECONDS} s"
                raise RunError(reason) from error
        log(output)
        if process.returncode:
            require_living_job()
            reason = f"the set-up step exited with status {exit_status(process.returncode)}"
            killed = was_killed_from_outside(process.returncode, "", False)
            raise RunError(with_message(reason, output.decode(errors="replace")), disturbed=killed)


class _ResultFile:
    """Only what this run wrote counts: a file may be left from an earlier run, or appended to."""

    def __init__(self, path: Path) -> None:
        self._path, self._size, self._changed, self._end = path, 0, 0, b""
        try:
            with path.open("rb") as file:
                status = os.fstat(file.fileno())
                self._size, self._changed = status.st_size, status.st_mtime_ns
                file.seek(max(0, self._size - _COMPARED_BYTES))
                self._end = file.read(_COMPARED_BYTES)
        except OSError:
            pass  # not there yet

    def matches(self, scanner: Scanner) -> Mapping[str, str]:
        try:
            with self._path.open("rb") as file:
                status = os.fstat(file.fileno())
                if (status.st_size, status.st_mtime_ns) == (self._size, self._changed):
                    raise RunError(f"the command did not write {self._path.name}")
                file.seek(self._size - len(self._end))
                if file.read(len(self._end)) != self._end or status.st_size == self._size:
                    file.seek(0)
                while chunk := file.read(1 << 20):
                    scanner.feed(chunk)
        except OSError as error:
            raise RunError(f"cannot read {self._path.name}: {error.strerror}") from error
        return scanner.matches()
