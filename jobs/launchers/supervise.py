"""Running a launcher so that nothing it started on this node outlives it."""

import contextlib
import ctypes
import functools
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from rankpin.common import procfs
from rankpin.common.errors import RankpinError
from rankpin.jobs.launchers.launcher import Command

# Marks what a launch started, even through a daemon such as slurmd. What drops its environment
# is found all the same, since this process adopts the launcher's orphans.
LAUNCH_VARIABLE = "RANKPIN_LAUNCH"
GRACE_SECONDS = 10.0  # for a launcher to end its ranks on other nodes

_LEFTOVER_SECONDS = 2.0  # for what the ranks left, such as an MPS daemon, to end by itself
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36

Stream = int | IO[bytes] | None


@contextlib.contextmanager
def launched(
    command: Command, *, stdin: Stream = None, stdout: Stream = None, stderr: Stream = None
) -> Iterator["subprocess.Popen[bytes]"]:
    """The running launcher. However the block is left, it and all its processes have ended."""
    token = os.urandom(8).hex()
    with _ORPHANS.adopting():
        process = _start(command, token, stdin, stdout, stderr)
        _ORPHANS.not_adopted.add(process.pid)
        with process:
            try:
                yield process
            finally:
                _stop(process, token)


def wait(process: "subprocess.Popen[bytes]") -> int:
    """For a launcher that may run for days, while the orphans of its ranks come and go."""
    while True:
        try:
            return process.wait(timeout=10)
        except subprocess.TimeoutExpired:
            _ORPHANS.running()


class _Orphans:
    """Descendants that the kernel has made this process's children, since their parents ended."""

    def __init__(self) -> None:
        self.launches = 0
        self.not_adopted: set[int] = set()

    @contextlib.contextmanager
    def adopting(self) -> Iterator[None]:
        if not self.launches:
            self.not_adopted = set(_children())
        self._count(+1)
        try:
            yield
        finally:
            self._count(-1)

    def running(self) -> list[int]:
        """Reaps the others. Nothing while several launches run, any of which may own an orphan."""
        orphans = [pid for pid in _children() if pid not in self.not_adopted]
        if self.launches > 1:
            return []
        with contextlib.suppress(ChildProcessError):
            orphans = [pid for pid in orphans if not os.waitpid(pid, os.WNOHANG)[0]]
        return orphans

    def _count(self, change: int) -> None:
        self.launches += change
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, min(self.launches, 1))


_ORPHANS = _Orphans()


def _children() -> list[int]:
    """Orphans go to the first thread, so what other threads have started is not among these."""
    pid = os.getpid()
    return list(map(int, procfs.read(pid, f"task/{pid}/children").split()))


def _start(
    command: Command, token: str, stdin: Stream, stdout: Stream, stderr: Stream
) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(
            command.argv,
            env=command.environment() | {LAUNCH_VARIABLE: token},
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            preexec_fn=_ending_with_this_process(),
        )
    except OSError as error:
        raise RankpinError(f"cannot start {command.argv[0]}: {error.strerror}") from error


def exit_status(returncode: int) -> int:
    """As a shell reports it: 128 plus the signal, if one ended the process."""
    return returncode if returncode >= 0 else 128 - returncode


@contextlib.contextmanager
def forwarding_signals(process: "subprocess.Popen[bytes]") -> Iterator[list[int]]:
    """Pass on to `process` the signals that people and schedulers send to a job, and list them."""
    received: list[int] = []
    numbers = [signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2]

    def forward(number: int, _: object) -> None:
        received.append(number)
        if not (number == signal.SIGINT and _in_foreground()):  # else Ctrl-C reached it already
            process.send_signal(number)

    with handling(numbers, forward):
        yield received


@contextlib.contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    """Signals that are ignored, as under nohup, stay so."""
    heard = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, handler) for number in heard}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _ending_with_this_process() -> Callable[[], object] | None:
    """Have the kernel tell the launcher to stop even if this process is killed outright."""
    if sys.platform != "linux":
        return None
    return functools.partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(signal.SIGTERM))


def _stop(process: "subprocess.Popen[bytes]", token: str) -> None:
    try:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
    finally:
        process.kill()
        if not _signal_until_gone(token, signal.SIGTERM, _LEFTOVER_SECONDS):
            _signal_until_gone(token, signal.SIGKILL, GRACE_SECONDS)


def _signal_until_gone(token: str, number: int, seconds: float) -> bool:
    deadline, signalled = time.monotonic() + seconds, set[int]()
    while (left := {*_started_by(token), *_ORPHANS.running()}) and time.monotonic() < deadline:
        for pid in left - signalled:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)
        signalled |= left
        time.sleep(0.01)
    return not left


def _started_by(token: str) -> list[int]:
    mark = f"{LAUNCH_VARIABLE}={token}\0"
    return [pid for pid in procfs.processes() if mark in procfs.read(pid, "environ")]
