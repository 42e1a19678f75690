"""Keeping what sampling costs a job within bounds."""

import contextlib
import time
from collections.abc import Iterator


class Budget:
    """A share of one core, after an allowance that lets the first samples come quickly."""

    def __init__(self, share: float, allowance: float) -> None:
        self._start, self._share = time.monotonic(), share
        self.spent = -allowance

    @contextlib.contextmanager
    def spending(self) -> Iterator[None]:
        before = time.thread_time()
        try:
            yield
        finally:
            self.spent += time.thread_time() - before

    def delay(self) -> float:
        """Seconds until more may be spent."""
        earned_at = self._start + self.spent / self._share
        return max(0.0, earned_at - time.monotonic())
