"""Compiling one instantiation of a kernel template with NVRTC, through a cache on disk."""

import contextlib
import fcntl
import functools
import hashlib
import os
import re
import stat
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from rankpin.common.errors import RankpinError, warn
from rankpin.common.files import (
    cache_directory,
    cache_folders,
    private_temporary_directory,
    write_atomically,
)
from rankpin.kernels.runtime.packages import nvrtc

HEADERS = Path(__file__).parent.parent / "cuda"
SITE_CACHE = "RANKPIN_SITE_CACHE"

_LOCK_FILES = 1024
_INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)
_OPTIONS = ("-std=c++20", "--ptxas-options=--warn-on-spills")
_DIGEST_BYTES = hashlib.sha256().digest_size


@dataclass(frozen=True)
class Source:
    """A kernel struct (see kernel.cuh) from `header`, as a C++ type such as `Repack<u16>`."""

    name: str  # as profilers show it
    header: str
    kernel: str
    traced: bool = False  # see trace.cuh

    @property
    def text(self) -> str:
        return ("#define RANKPIN_TRACE\n" if self.traced else "") + (
            f'#include "{self.header}"\n'
            "using namespace rankpin;\n"
            f"using Instance = {self.kernel};\n"
            f"RANKPIN_DEFINE_KERNEL({self.name}, Instance)\n"
        )


@dataclass(frozen=True)
class Binary:
    cubin: bytes
    log: str


def template(name: str, *arguments: object) -> str:
    """Spell a C++ template instantiation."""
    words = (str(value).lower() if isinstance(value, bool) else str(value) for value in arguments)
    return f"{name}<{', '.join(words)}>"


@functools.cache
def compiler_version() -> str:
    try:
        _, major, minor = nvrtc.nvrtcVersion()
    except RuntimeError as error:
        raise RankpinError(
            "the NVRTC library was not found; install rankpin's cuda12 or cuda13 extra, "
            "or load a CUDA toolkit"
        ) from error
    return f"{major}.{minor}"


@functools.cache
def source_digest(header: str) -> str:
    """Changes whenever `header` does, or anything that it includes."""
    text = (HEADERS / header).read_text()
    included = "".join(map(source_digest, _INCLUDE.findall(text)))
    return hashlib.sha256((text + included).encode()).hexdigest()


def compile_source(source: Source, architecture: str) -> Binary:
    """Run NVRTC, for an architecture such as `sm_90a`. It needs no GPU."""
    version = compiler_version()
    options = [f"-arch={architecture}", f"-I{HEADERS}", *_OPTIONS]
    _, program = nvrtc.nvrtcCreateProgram(source.text.encode(), b"instance.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [*map(os.fsencode, options)])
        raw_log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, raw_log)
        log = raw_log.decode(errors="replace").strip("\0\n ")
        if status:
            raise RankpinError(
                f"NVRTC {version} could not compile {source.kernel} for {architecture}:\n{log}"
            )
        cubin = bytes(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
        return Binary(cubin, log)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def cubin_of(source: Source, architecture: str) -> bytes:
    """From the site's cache or the user's, or else compiled into the latter, once on each node."""
    entry = _entry_name(source, architecture)
    if cubin := _cached(entry):
        return cubin
    if (folder := cache_directory("cubins")) is None:
        return compile_source(source, architecture).cubin
    with _node_lock(entry):
        if cubin := _cached(entry):  # another rank held the lock to compile it
            return cubin
        cubin = compile_source(source, architecture).cubin
        with contextlib.suppress(RankpinError):  # a full disk only costs the next compile
            _store(cubin, folder / entry)
    return cubin


def compile_into(folder: Path, architecture: str, source: Source) -> bool:
    """False if the folder had it already."""
    path = folder / _entry_name(source, architecture)
    if _read(path):
        return False
    _store(compile_source(source, architecture).cubin, path)
    return True


def _entry_name(source: Source, architecture: str) -> str:
    identity = (source.text, source_digest(source.header), compiler_version(), *_OPTIONS)
    key = hashlib.sha256("\0".join(identity).encode()).hexdigest()[:32]
    return f"{source.name}-{architecture}-{key}.v1"


def _cached(entry: str) -> bytes | None:
    folders = [*_site_folders(os.environ.get(SITE_CACHE, "")), *cache_folders("cubins")]
    return next(filter(None, (_read(folder / entry) for folder in folders)), None)


@functools.cache
def _site_folders(setting: str) -> list[Path]:
    """Whoever names a folder trusts its owner, but its kernels are run, so not all the world."""
    folders = []
    for root in filter(None, setting.split(os.pathsep)):
        folder = Path(root, "cubins")
        try:
            if (folder.stat().st_mode | folder.parent.stat().st_mode) & stat.S_IWOTH:
                warn(f"ignoring {root} in {SITE_CACHE}, since anyone may write to it")
            else:
                folders.append(folder)
        except OSError as error:
            warn(f"ignoring {root} in {SITE_CACHE}: cannot read {folder}: {error.strerror}")
    return folders


def _read(path: Path) -> bytes | None:
    """None if it is missing or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    digest, cubin = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return cubin if hashlib.sha256(cubin).digest() == digest else None


def _store(cubin: bytes, path: Path) -> None:
    write_atomically(path, hashlib.sha256(cubin).digest() + cubin)


@contextlib.contextmanager
def _node_lock(entry: str) -> Iterator[None]:
    """Under $TMPDIR, since a cache's shared file system may have no locks. Without a lock, ranks
    that race each publish the same bytes."""
    with contextlib.ExitStack() as held:
        if folder := private_temporary_directory("locks"):
            with contextlib.suppress(OSError):
                name = str(zlib.crc32(entry.encode()) % _LOCK_FILES)
                fcntl.flock(held.enter_context(open(folder / name, "w")), fcntl.LOCK_EX)
        yield


def precompile(sources: Iterable[Source], architecture: str) -> None:
    """Fill the cache on all of this process's cores. A failure shows when that kernel is used."""

    def attempt(source: Source) -> None:
        with contextlib.suppress(RankpinError):
            cubin_of(source, architecture)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(attempt, dict.fromkeys(sources)))
