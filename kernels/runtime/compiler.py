"""Compiling one instantiation of a kernel template with NVRTC, through a cache on disk."""

import contextlib
import functools
import hashlib
import os
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from rankpin.common.errors import RankpinError
from rankpin.common.files import cache_directory, cached_versions, write_atomically
from rankpin.kernels.runtime.packages import nvrtc

HEADERS = Path(__file__).parent.parent / "cuda"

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
    """From the cache, or compiled into it. Ranks that race each publish the same bytes."""
    identity = (source.text, source_digest(source.header), compiler_version(), *_OPTIONS)
    key = hashlib.sha256("\0".join(identity).encode()).hexdigest()[:32]
    entry = f"{source.name}-{architecture}-{key}.v1"
    for stored in cached_versions("cubins", entry):
        digest, cubin = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        if hashlib.sha256(cubin).digest() == digest:
            return cubin
    cubin = compile_source(source, architecture).cubin
    if folder := cache_directory("cubins"):
        with contextlib.suppress(RankpinError):  # a full disk only costs the next compile
            write_atomically(folder / entry, hashlib.sha256(cubin).digest() + cubin)
    return cubin


def precompile(sources: Iterable[Source], architecture: str) -> None:
    """Fill the cache on all of this process's cores. A failure shows when that kernel is used."""

    def attempt(source: Source) -> None:
        with contextlib.suppress(RankpinError):
            cubin_of(source, architecture)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(attempt, dict.fromkeys(sources)))
