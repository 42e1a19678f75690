"""Which MPI a program uses, since only that MPI's launcher joins its ranks into one world."""

import functools
import os
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rankpin.common.programs import output_of
from rankpin.mapper.binding.program import linked_libraries


@dataclass(frozen=True)
class Mpi:
    """A family of MPI libraries that start the same way."""

    name: str
    libraries: str  # a pattern for its libraries' file names
    banner: str  # a pattern for what MPI_Get_library_version returns
    slurm_plugins: tuple[str, ...]  # values of `srun --mpi`, best first
    channels: tuple[str, ...] = ()  # a launcher that can start it sets one of these variables
    pmi_libraries: tuple[str, ...] = ("libpmi",)  # or else it loads one of these


CRAY_MPICH = Mpi(
    name="Cray MPICH",
    libraries=r"libmpi(fort)?_(cray|gnu|intel|nvidia|amd|aocc)",
    banner="CRAY MPICH",
    slurm_plugins=("cray_shasta", "pmi2"),
)
OPEN_MPI = Mpi(
    name="Open MPI",
    libraries=r"libmpi(_\w+)?\.so\.[248]0",
    banner="Open MPI|Spectrum",
    slurm_plugins=("pmix", "pmi2"),
    channels=("PMIX_RANK",),
    pmi_libraries=("libpmi.", "libpmi2."),
)
MPICH = Mpi(
    name="MPICH",
    libraries=r"libmpich|libmpi(fort|cxx)?\.so\.12",
    banner=r"MPICH|MVAPICH|Intel\(R\) MPI",
    slurm_plugins=("pmi2", "pmix"),
    channels=("PMI_FD", "PMI_PORT"),
)
FAMILIES = (CRAY_MPICH, OPEN_MPI, MPICH)  # Cray's comes before the MPICH that it derives from

_ASK_MPI4PY = """
import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
print(MPI.Get_library_version().strip("\\0"))
"""


def mpi_of_libraries(libraries: Iterable[str]) -> Mpi | None:
    names = [os.path.basename(library) for library in libraries]
    return next((m for m in FAMILIES if any(re.match(m.libraries, n) for n in names)), None)


@functools.cache
def mpi4py_banner(python: str = sys.executable) -> str:
    """How the library that mpi4py loads describes itself; empty if mpi4py does not load.

    Asked of a child, so that no MPI library is ever loaded into the process that launches.
    """
    return (output_of([python, "-c", _ASK_MPI4PY], timeout=120) or "").strip()


def mpi_of_mpi4py(python: str = sys.executable) -> Mpi | None:
    banner = mpi4py_banner(python)
    return next((mpi for mpi in FAMILIES if re.search(mpi.banner, banner)), None)


def mpi_of_program(program: str) -> Mpi | None:
    """The MPI that `program` links, or that its mpi4py loads if it is Python or a Python script."""
    python = _python_behind(shutil.which(program) or program)
    return mpi_of_mpi4py(python) if python else mpi_of_libraries(linked_libraries(program))


def mpi_of_programs(programs: Iterable[Sequence[str]]) -> Mpi | None:
    """That of the first of these commands that has one."""
    return next(filter(None, (mpi_of_program(program[0]) for program in programs)), None)


def _python_behind(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            first_line = os.fsdecode(file.readline(256))
    except OSError:
        return None
    words = first_line[2:].split() if first_line.startswith("#!") else [path]
    return next((w for w in words if re.fullmatch(r"python[\d.]*", os.path.basename(w))), None)
