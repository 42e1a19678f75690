"""Bindings kept on the node, so that a rank seen before starts without planning.

An entry holds everything that it was derived from, and is used only if all of that is unchanged.
Any trouble with the cache is a miss. Like the rest of the warm path, this imports nothing new.
"""

import marshal
import os
import sys

from rankpin.mapper.binding.apply import PLAN_VARIABLE, Binding
from rankpin.mapper.variables import INFLUENCES

SLOTS = 251  # files per local rank, which bounds the cache

_VARIABLES = (*INFLUENCES, PLAN_VARIABLE, "SLURM_MEM_BIND_TYPE")


class Entry:
    """The place of one rank's binding, given the `facts` that it follows from."""

    def __init__(self, facts: object, local_rank: int, environ: dict[str, str]) -> None:
        variables = [(name, environ[name]) for name in _VARIABLES if name in environ]
        installation = (sys.version, __file__)
        self.key = ascii((facts, variables, installation, _boot()))
        self.folder = _folder(environ)
        self.path = f"{self.folder}/{local_rank}-{int.from_bytes(self.key.encode()) % SLOTS}"

    def load(self) -> Binding | None:
        try:
            if not _private(self.folder):
                return None
            with open(self.path, "rb") as file:
                key, files, stamps, fields = marshal.loads(file.read())
            return Binding(**fields) if key == self.key and _stamps(files) == stamps else None
        except (OSError, EOFError, ValueError, TypeError):
            return None

    def store(self, binding: Binding, files: list[str]) -> None:
        """Keep `binding` for as long as `files` stay as they are."""
        import contextlib
        from pathlib import Path

        from rankpin.common.errors import RankpinError
        from rankpin.common.files import write_atomically

        content = marshal.dumps((self.key, files, _stamps(files), vars(binding)))
        with contextlib.suppress(OSError, RankpinError):
            os.makedirs(self.folder, mode=0o700, exist_ok=True)
            if _private(self.folder):
                write_atomically(Path(self.path), content)


def _folder(environ: dict[str, str]) -> str:
    if chosen := environ.get("RANKPIN_CACHE"):
        return f"{chosen}/bindings-{os.uname().nodename}"
    return f"{environ.get('TMPDIR') or '/tmp'}/rankpin-bindings-{os.getuid()}"


def _private(folder: str) -> bool:
    """Anyone can create this name first, and an entry sets the program's variables."""
    status = os.lstat(folder)
    return status.st_uid == os.getuid() and not status.st_mode & 0o077


def _stamps(files: list[str]) -> list[tuple[int, int, int]]:
    return [(s.st_ino, s.st_size, s.st_mtime_ns) for s in map(os.stat, files)]


def _boot() -> bytes:
    try:
        with open("/proc/sys/kernel/random/boot_id", "rb") as file:
            return file.read()
    except OSError:
        return os.urandom(16)
