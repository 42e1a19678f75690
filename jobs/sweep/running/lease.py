"""One sweep at a time in a folder, without flock, which Lustre and NFS may lack or keep local.

The lease is the highest-numbered file in a folder. It is taken by creating the next number, which
only one contender can do, once the last holder has let go, died or fallen silent.
"""

import contextlib
import json
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from rankpin.common import formats, procfs
from rankpin.common.errors import RankpinError

BEAT_SECONDS = 1.0
SILENCE_SECONDS = 60.0  # after which a holder on another machine counts as dead
_RETRY_SECONDS = 0.2


@contextlib.contextmanager
def held(folder: Path, waiting: Callable[[str], None], *, evict: bool = False) -> Iterator[None]:
    """Wait for the lease. A holder that is evicted, or taken for dead, sends itself SIGTERM."""
    try:
        while not (path := _take(folder, waiting, evict)):
            time.sleep(_RETRY_SECONDS)
    except OSError as error:
        raise RankpinError(f"cannot write {folder}: {error.strerror}") from error
    done = threading.Event()
    heartbeat = threading.Thread(target=_beat, args=(path, done), daemon=True)
    heartbeat.start()
    try:
        yield
    finally:
        done.set()
        heartbeat.join()
        _release(path)


def holder(folder: Path) -> str | None:
    """Who holds the lease now, in words."""
    try:
        return _living_holder(folder / str(_latest(folder)))
    except OSError:
        return None


def _take(folder: Path, waiting: Callable[[str], None], evict: bool) -> Path | None:
    latest = _latest(folder)
    if other := _living_holder(folder / str(latest)):
        if evict:
            (folder / f"{latest}.stop").touch()
        waiting(other)
        return None
    path = folder / str(latest + 1)
    identity = {"host": os.uname().nodename, "kernel": _kernel(), "pid": os.getpid()}
    try:
        with path.open("x") as file:
            json.dump(formats.RESULTS.stamp(identity | {"birth": _start_time(os.getpid())}), file)
    except FileExistsError:
        return None
    except OSError:
        _release(path)
        raise
    if _latest(folder) > latest + 1:  # we were slow, and this number had been used and cleared
        return None
    for old in folder.iterdir():
        if old.stem.isdecimal() and int(old.stem) <= latest:
            old.unlink(missing_ok=True)
    return path


def _latest(folder: Path) -> int:
    return max((int(name) for name in os.listdir(folder) if name.isdecimal()), default=0)


def _living_holder(path: Path) -> str | None:
    try:
        with path.open() as file:  # opening makes NFS ask its server for the time of change
            last_beat, text = os.fstat(file.fileno()).st_mtime, file.read()
    except FileNotFoundError:
        return None
    try:
        who = json.loads(text)
    except ValueError:
        who = {}  # not written yet
    if not last_beat:
        return None
    if who.get("kernel") and who["kernel"] == _kernel():
        alive = _start_time(who["pid"]) == who["birth"]
    else:
        os.utime(path.parent)  # the file server's clock, since machines disagree
        alive = path.parent.stat().st_mtime - last_beat < SILENCE_SECONDS
    return f"process {who.get('pid', '?')} on {who.get('host', '?')}" if alive else None


def _beat(path: Path, done: threading.Event) -> None:
    while not done.wait(BEAT_SECONDS):
        with contextlib.suppress(OSError):  # a file server may come back
            names = os.listdir(path.parent)
            if f"{path.name}.stop" in names or _latest(path.parent) != int(path.name):
                os.kill(os.getpid(), signal.SIGTERM)
                return
            os.utime(path)


def _release(path: Path) -> None:
    """By a time of change of zero, which needs no room on a full disk."""
    with contextlib.suppress(OSError):
        os.utime(path, (0, 0))


def _kernel() -> str:
    """The same for processes that can see each other; empty without /proc."""
    boot = procfs.read("sys", "kernel/random/boot_id").strip()
    return boot and f"{boot} {os.readlink('/proc/self/ns/pid')}"


def _start_time(pid: int) -> str | None:
    """When a living process started, which tells it from a later one with its id."""
    fields = procfs.read(pid, "stat").rpartition(")")[2].split()
    return fields[19] if fields and fields[0] != "Z" else None
