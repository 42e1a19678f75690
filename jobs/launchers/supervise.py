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

# Launchers put ranks in process groups of their own, and orphans lose their ancestry,
# but every descendant inherits this variable.
LAUNCH_VARIABLE = "RANKPIN_LAUNCH"
GRACE_SECONDS = 10.0  # for a launcher to end its ranks on other nodes

_PR_SET_PDEATHSIG = 1

Stream = int | IO[bytes] | None


@contextlib.contextmanager
def launched(
    command: Command, *, stdin: Stream = None, stdout: Stream = None, stderr: Stream = None
) -> Iterator["subprocess.Popen[bytes]"]:
    """The running launcher. However the block is left, it and all its processes have ended."""
    token = os.urandom(8).hex()
    try:
        process = subprocess.Popen(
            command.argv,
            env=command.environment() | {LAUNCH_VARIABLE: token},
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            preexec_fn=_ending_with_this_process(),
        )
    except OSError as error:
        raise RankpinError(f"cannot start {command.argv[0]}: {error.strerror}") from error
    with process:
        try:
            yield process
        finally:
            _stop(process, token)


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
        deadline = time.monotonic() + GRACE_SECONDS
        while (left := _started_by(token)) and time.monotonic() < deadline:
            for pid in left:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.01)


def _started_by(token: str) -> list[int]:
    mark = f"{LAUNCH_VARIABLE}={token}\0"
    return [pid for pid in procfs.processes() if mark in procfs.read(pid, "environ")]
