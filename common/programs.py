"""Asking another program a quick question."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence

TIMEOUT_SECONDS = 60  # nvidia-smi is slow to wake a node's GPUs

Argv = Sequence[str | os.PathLike[str]]


def output_of(
    argv: Argv, environ: Mapping[str, str] | None = None, *, timeout: float = TIMEOUT_SECONDS
) -> str | None:
    """The program's standard output, or None if it is missing, fails or hangs."""
    done = _run(argv, environ, timeout)
    return done.stdout if done and done.returncode == 0 else None


def messages_of(argv: Argv, environ: Mapping[str, str] | None = None) -> str:
    """All that the program prints on either stream, whatever its exit status."""
    done = _run(argv, environ, TIMEOUT_SECONDS)
    return (done.stdout + done.stderr).strip() if done else ""


def failure_of(argv: Argv, *, timeout: float) -> str | None:
    """How the program failed, in words that follow its name, or None if it succeeded."""
    if not (done := _run(argv, None, timeout)):
        return f"did not start, or ran for over {timeout:g} s"
    return ending(done.returncode) if done.returncode else None


def ending(returncode: int) -> str:
    if returncode < 0:
        return f"was killed by signal {-returncode} ({signal.strsignal(-returncode)})"
    return f"exited with status {returncode}"


def _run(
    argv: Argv, environ: Mapping[str, str] | None, timeout: float
) -> subprocess.CompletedProcess[str] | None:
    try:
        return subprocess.run(
            argv,
            env=environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
