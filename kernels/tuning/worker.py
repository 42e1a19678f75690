"""An object in a process of its own. A kernel that hangs or faults takes its whole CUDA context
with it, so the only way to go on is with a new process."""

import multiprocessing
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, Generic, Self, TypeVar

from rankpin.common.errors import RankpinError
from rankpin.kernels.runtime.errors import NoKernel

Subject = TypeVar("Subject")
Answer = TypeVar("Answer")


class WorkerError(RankpinError):
    """A call hung, crashed or raised an error."""


class Worker(Generic[Subject]):
    """Calls run on what `make` returns, which is made anew after each WorkerError."""

    def __init__(self, make: Callable[[], Subject]) -> None:
        self._make = make
        self._child: tuple[BaseProcess, Connection] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def call(
        self, method: Callable[..., Answer], *arguments: object, timeout: float | None = None
    ) -> Answer:
        if self._child is None:
            self._start()
        answer: Answer = self._exchange((method, arguments), timeout)
        return answer

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs,), daemon=True)
        process.start()
        theirs.close()
        self._child = process, ours
        try:
            self._exchange(self._make, timeout=None)
        except WorkerError as error:  # no call is to blame, and another try would end the same way
            raise RankpinError(str(error)) from None

    def _exchange(self, request: object, timeout: float | None) -> Any:
        assert self._child is not None
        _, connection = self._child
        try:
            connection.send(request)
            if connection.poll(timeout):
                failure, answer = connection.recv()
            else:
                failure = WorkerError(f"no answer within {timeout:g} s")
        except (EOFError, OSError):
            failure = WorkerError("its process crashed")
        if failure:
            self._stop()
            raise failure
        return answer

    def _stop(self) -> None:
        if self._child is not None:
            process, connection = self._child
            process.kill()
            process.join()
            connection.close()
            self._child = None


def _serve(connection: Connection) -> None:
    try:
        subject = connection.recv()()
        connection.send((None, None))
        while True:
            method, arguments = connection.recv()
            connection.send((None, method(subject, *arguments)))
    except (EOFError, BrokenPipeError, KeyboardInterrupt):
        pass  # the parent has gone, or is going
    except NoKernel as refusal:
        connection.send((refusal, None))
    except Exception as error:
        kind = "" if isinstance(error, RankpinError) else f"{type(error).__name__}: "
        connection.send((WorkerError(f"{kind}{error}"), None))
