"""What an executable is linked against, read from its ELF headers."""

import mmap
import shutil
import struct
from dataclasses import replace

from rankpin.mapper.request import Request

_ELF64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_NEEDED, _DT_STRTAB = 1, 5

# GNU, LLVM and AMD, Intel, NVIDIA HPC, Cray, IBM and Fujitsu.
OPENMP_RUNTIMES = (
    "libgomp",
    "libomp.",
    "libiomp5",
    "libnvomp",
    "libcraymp",
    "libxlsmp",
    "libfjomp",
)


def request_for(request: Request, program: str) -> Request:
    """Unless the user has said, threads are pinned only if `program` links OpenMP."""
    if request.pin_threads == "auto" and links_openmp(program):
        return replace(request, pin_threads="yes")
    return request


def links_openmp(program: str) -> bool:
    return any(library.startswith(OPENMP_RUNTIMES) for library in linked_libraries(program))


def linked_libraries(program: str) -> list[str]:
    """The libraries that `program` itself names. A script or a static executable has none."""
    try:
        with (
            open(shutil.which(program) or program, "rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image,
        ):
            return _needed(image) if image[:6] == _ELF64_LITTLE_ENDIAN else []
    except (OSError, ValueError, OverflowError, struct.error):
        return []  # the kernel will say what is wrong with it


def _needed(image: mmap.mmap) -> list[str]:
    table, entry_size, entries = struct.unpack_from("<Q14xHH", image, 32)
    segments = [
        struct.unpack_from("<I4xQQ8xQ", image, table + index * entry_size)
        for index in range(entries)
    ]
    tags = [
        tag
        for kind, offset, _, size in segments
        if kind == _PT_DYNAMIC
        for tag in struct.iter_unpack("<qQ", image[offset : offset + size])
    ]
    strings = dict(tags).get(_DT_STRTAB, -1)
    starts = [
        offset + strings - address + value
        for kind, offset, address, size in segments
        if kind == _PT_LOAD and address <= strings < address + size
        for tag, value in tags
        if tag == _DT_NEEDED
    ]
    return [image[start : image.find(b"\0", start)].decode(errors="replace") for start in starts]
