"""Reading files as people save them, and writing files that are never seen half-written."""

import contextlib
import functools
import grp
import math
import os
import pwd
import stat
import tempfile
from pathlib import Path

from rankpin.common.errors import RankpinError, warn

_CACHE_MODE = 0o755
_FIRST_READ_BYTES = 1 << 16
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]  # by preference; the last takes any bytes


def read_bytes(path: Path, limit: int) -> bytes:
    """The contents of `path`, which must be at most `limit` bytes."""
    try:
        with path.open("rb") as file:
            # In growing pieces, since one read would reserve the whole limit.
            data = file.read(_FIRST_READ_BYTES)
            while len(data) <= limit and (more := file.read(len(data))):
                data += more
    except OSError as error:
        raise RankpinError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > limit:
        raise RankpinError(f"{path} is larger than the limit of {limit / 2**20:g} MiB")
    return data


def decode(data: bytes) -> str:
    """Text with plain newlines, from UTF-8, marked UTF-16 or Windows-1252."""
    from charset_normalizer import from_bytes  # here, since a rank on the live node reads no text

    # Scripts and XML are no prose, so the library must not reject them for looking odd.
    readings = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf)
    text = str(min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding)))
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, limit: int) -> str:
    return decode(read_bytes(path, limit))


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace `path` by a rename, which is atomic on NFS and Lustre too. Its mode is kept."""
    data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)  # a pipe or /dev/stdout: a rename would destroy it
        else:
            _replace(path.resolve(), data)
    except OSError as error:
        raise RankpinError(f"cannot write {path}: {error.strerror}") from error


def _replace(path: Path, data: bytes) -> None:
    draft = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            with contextlib.suppress(OSError):  # a new file, or a file system without modes
                os.fchmod(file.fileno(), path.stat().st_mode & 0o777)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def cache_directory(name: str) -> Path | None:
    """A writable folder that outlasts the job if possible, or None if there is no place for one."""
    if folder := _chosen_cache(name):
        with contextlib.suppress(OSError):  # a read-only home, as on many compute nodes
            folder.parent.mkdir(_CACHE_MODE, parents=True, exist_ok=True)
            folder.mkdir(_CACHE_MODE, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    return private_temporary_directory(name)


def cache_folders(name: str) -> list[Path]:
    """Where to read: the writable folder, then a cache that is read-only from here."""
    return list(dict.fromkeys(filter(None, [cache_directory(name), _chosen_cache(name)])))


def _chosen_cache(name: str) -> Path | None:
    """None if others could have filled it: its nodes decide bindings, and its kernels are run."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    root = Path(os.environ.get("RANKPIN_CACHE") or Path(home, "rankpin"))
    for folder in (root, root / name):
        if _open_to_others(folder):
            _warn_of_cache(folder)
            return None
    return root / name


def _open_to_others(folder: Path) -> bool:
    try:
        status = folder.stat()
    except OSError:
        return False
    if status.st_uid not in (0, os.getuid()) or status.st_mode & stat.S_IWOTH:
        return True
    return bool(status.st_mode & stat.S_IWGRP) and not _is_private_group(status.st_gid)


def _is_private_group(gid: int) -> bool:
    """Many systems give each user a group of their own, and a umask of 002."""
    try:
        group, user = grp.getgrgid(gid), pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return False
    return {group.gr_name, *group.gr_mem} == {user}


@functools.cache
def _warn_of_cache(folder: Path) -> None:
    warn(
        f"ignoring the cache {folder}, which another user owns or can write; run chmod go-w on it,"
        " or set RANKPIN_CACHE to a folder of your own"
    )


def private_temporary_directory(name: str) -> Path | None:
    try:
        folder = Path(tempfile.gettempdir(), f"rankpin-{name}-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
    except OSError:
        return None
    # Anyone can create this name first, and cached kernels are code that we run.
    return folder if status.st_uid == os.getuid() and not status.st_mode & 0o077 else None
