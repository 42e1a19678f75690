"""What a rank's program needs beyond its place, and what it links, from its ELF headers."""

import mmap
import os
import shutil
import struct
from collections.abc import Sequence
from dataclasses import replace

from rankpin.mapper.binding.local_rank import FLUX, HYDRA, MPIRUN_RSH, SLURM, LauncherEnv
from rankpin.mapper.binding.thread_flags import own_threads, words_of
from rankpin.mapper.placement import Rank
from rankpin.mapper.request import Request
from rankpin.mapper.variables import (
    BLAS_THREADS,
    CONTAINER_WORDS,
    GPU_FILTERS,
    MVAPICH_AFFINITY,
    PINNING,
)

_THREAD_VARIABLES = ("OMP_NUM_THREADS", *BLAS_THREADS)
_SCRIPT_BYTES = 1 << 16  # searched for a container's runtime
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


def for_program(
    rank: Rank, request: Request, program: Sequence[str], launcher: LauncherEnv
) -> Rank:
    """`rank` without the variables that would trouble `program`, and with those it may need."""
    env, executable = dict(rank.env), program[0] if program else ""
    if own := own_threads(words_of(program)):
        left_alone = _THREAD_VARIABLES + (() if request.pin_threads == "yes" else (*PINNING,))
        env = {name: value for name, value in env.items() if name not in left_alone}
        rank = replace(rank, threads=own.count or rank.threads)
    elif request.pin_threads == "auto" and "OMP_NUM_THREADS" in env and links_openmp(executable):
        env |= PINNING
    hides = any(env.get(names[0]) for names in GPU_FILTERS.values())
    if hides and request.ranks != 1 and not request.all_gpus_visible:
        # Otherwise JAX opens the device of its local rank, which this rank cannot see.
        env["JAX_LOCAL_DEVICE_IDS"] = ",".join(map(str, range(len(rank.gpus))))
    if launcher in (SLURM, HYDRA, MPIRUN_RSH, FLUX):
        env |= dict.fromkeys(MVAPICH_AFFINITY, "0")  # or MPI_Init would bind the rank anew
    return replace(rank, env=env)


def starts_container(program: Sequence[str]) -> bool:
    """Whether the command, or the script that it starts with, names Apptainer or an image."""
    text = " ".join(program)
    if program and (path := shutil.which(program[0])) and os.access(path, os.R_OK):
        with open(path, "rb") as file:
            start = file.read(_SCRIPT_BYTES)
        text += "" if start.startswith(b"\x7fELF") else os.fsdecode(start)
    return any(word in text for word in CONTAINER_WORDS)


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
