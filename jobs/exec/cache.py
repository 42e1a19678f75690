"""Bindings kept on the node, so that a rank seen before starts without planning.

An entry holds everything that it was derived from, and is used only if all of that is unchanged.
Any trouble with the cache is a miss. Like the rest of the warm path, this imports nothing new.
"""

import marshal
import os
import sys

from rankpin.mapper.binding.apply import PLAN_VARIABLE, Binding
from rankpin.mapper.topology.changeable import changeable_state
from rankpin.mapper.variables import INFLUENCES

FILES_PER_RANK = 251  # which bounds the cache

_VARIABLES = (*INFLUENCES, PLAN_VARIABLE, "SLURM_MEM_BIND_TYPE")


class Entry:
    """The place of one rank's binding, given the `facts` that it follows from."""

    def __init__(self, facts: object, local_rank: int, environ: dict[str, str]) -> None:
        variables = [(name, environ[name]) for name in _VARIABLES if name in environ]
        installation = (sys.version, __file__)
        self.key = ascii((facts, variables, installation, _boot(), changeable_state(environ)))
        self.folder = _folder(environ)
        self.path = (
            f"{self.folder}/{local_rank}-{int.from_bytes(self.key.encode()) % FILES_PER_RANK}"
        )

    def load(self) -> tuple[list[Binding], list[str]] | None:
        """What was stored, unless anything has changed since."""
        try:
            if not _private(self.folder):
                return None
            with open(self.path, "rb") as file:
                key, files, stamps, bindings, program = marshal.loads(file.read())
            if key != self.key or list(map(_stamp, files)) != stamps:
                return None
            return [Binding(**fields) for fields in bindings], program
        except (OSError, EOFError, ValueError, TypeError):
            return None

    def store(self, bindings: list[Binding], program: list[str], files: list[str]) -> None:
        """Keep `bindings`, and a group's `program`, while `files` stay as they are or absent."""
        import contextlib
        from pathlib import Path

        from rankpin.common.errors import RankpinError
        from rankpin.common.files import write_atomically

        stamps = list(map(_stamp, files))
        content = marshal.dumps((self.key, files, stamps, list(map(vars, bindings)), program))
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


def _stamp(file: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _boot() -> bytes:
    try:
        with open("/proc/sys/kernel/random/boot_id", "rb") as file:
            return file.read()
    except OSError:
        return os.urandom(16)
