"""Ending a long command cleanly on a signal."""

import contextlib
import signal
from collections.abc import Iterator

from rankpin.cli.output import warn
from rankpin.jobs.launchers.supervise import handling


@contextlib.contextmanager
def stoppable(consequence: str) -> Iterator[None]:
    """On a signal, unwind, so that ranks end and the folder is let go."""
    numbers = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

    def stop(number: int, _: object) -> None:
        for each in numbers:
            signal.signal(each, signal.SIG_IGN)
        raise SystemExit(128 + number)

    with handling(numbers, stop):
        try:
            yield
        except SystemExit:
            warn(f"stopped; {consequence}")
            raise
