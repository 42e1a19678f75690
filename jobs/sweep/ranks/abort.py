"""How a rank ends early: with a line that the sweep can read, and leaving nothing behind."""

import contextlib
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from rankpin.common import procfs
from rankpin.common.errors import RankpinError

ERROR_MARK = "rankpin: error: "
FATAL_MARK = "rankpin: cannot go on: "
OTHER_LAUNCHER = "choose a launcher that suits it with --launcher, or set SLURM_MPI_TYPE"


class Fatal(RankpinError):
    """A fault of the folder or the launcher. It ends the sweep, and no point is blamed."""


@contextlib.contextmanager
def guarded() -> Iterator[None]:
    """On an error, exit in whatever state MPI is; the launcher then ends the other ranks."""
    with contextlib.suppress(OSError):  # if memory runs out, ranks go before the sweep does
        Path("/proc/self/oom_score_adj").write_text("1000")
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    try:
        yield
    except Exception as error:
        expected = isinstance(error, RankpinError)
        mark = FATAL_MARK if isinstance(error, Fatal) else ERROR_MARK
        summary = str(error) if expected else f"{type(error).__name__}: {error}"
        with contextlib.suppress(OSError):
            sys.stderr.write(f"{'' if expected else traceback.format_exc()}\n{mark}{summary}\n")
            sys.stderr.flush()
        _end()


def _end_with(launcher: int) -> None:
    """A launcher that is killed leaves its ranks running, to disturb whatever is measured next."""
    while os.getppid() == launcher:
        time.sleep(0.5)
    _end()


def _end() -> NoReturn:
    for pid in procfs.descendants(os.getpid()):
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
    os._exit(1)
