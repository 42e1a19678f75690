"""The software that a site already has: its compilers, Slurm, MPI and NVIDIA driver."""

import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rankpin.common.programs import messages_of
from rankpin.envs.compatibility import Software, numbers, within

# Each compiler's program for each language, under Spack's names.
COMPILERS = {
    "gcc": {"c": "gcc", "cxx": "g++", "fortran": "gfortran"},
    "llvm": {"c": "clang", "cxx": "clang++"},
}
_COMPILER_VERSIONS = {
    "gcc": r"\) (\d+\.\d+\.\d+).*\nCopyright .* Free Software",
    "llvm": r"(?<!Apple )(?<!AMD )clang version (\d+\.\d+\.\d+)",
}
# Spack's name, a program beside the launcher, and the version in what it prints. MVAPICH comes
# before MPICH, whose launcher it shares.
_MPIS = (
    ("openmpi", "mpiexec", r"\((?:Open MPI|OpenRTE)\) ([\d.]+)"),
    ("mvapich2", "mpichversion", r"MVAPICH2 Version:\s+([\d.]+)"),
    ("mvapich", "mpichversion", r"MVAPICH Version:\s+([\d.]+)"),
    ("mpich", "mpiexec", r"HYDRA build details:\s+Version:\s+([\d.]+)"),
)


@dataclass(frozen=True)
class Compiler:
    software: Software
    programs: Mapping[str, Path]  # by language; empty if Spack has yet to build it


def find_compiler(wanted: Software) -> Compiler | None:
    """The compiler on PATH, such as gcc or gcc-14, that is `wanted` and has C++ as well."""
    names = COMPILERS[wanted.name]
    for suffix in ["", *(f"-{major}" for major in numbers(wanted.version)[:1])]:
        if c := _which(names["c"] + suffix):
            beside = {language: c.with_name(name + suffix) for language, name in names.items()}
            programs = {language: path for language, path in beside.items() if path.exists()}
            version = _search(_COMPILER_VERSIONS[wanted.name], _output(c, "--version"))
            if version and within(version, wanted.version) and "cxx" in programs:
                return Compiler(Software(wanted.name, version, c.parent.parent), programs)
    return None


def find_slurm() -> Software | None:
    sbatch = _which("sbatch")
    if sbatch is None:
        return None
    # Without a configuration, even `--version` searches the network for a controller.
    with tempfile.NamedTemporaryFile("w") as configuration:
        print("ClusterName=none\nSlurmctldHost=localhost", file=configuration, flush=True)
        banner = _output(sbatch, "--version", SLURM_CONF=configuration.name)
    version = _search(r"slurm\S* ([\d.]+)", banner)
    return Software("slurm", version, sbatch.parent.parent) if version else None


def find_mpi() -> Software | None:
    """The MPI whose launcher is on PATH, or else Cray's, which has none of its own."""
    launcher = _which("mpiexec")
    for name, program, pattern in _MPIS:
        version = launcher and _search(pattern, _output(launcher.with_name(program), "--version"))
        if launcher and version:
            return Software(name, version, launcher.parent.parent)
    version, prefix = os.environ.get("CRAY_MPICH_VERSION"), os.environ.get("CRAY_MPICH_DIR")
    return Software("cray-mpich", version, Path(prefix)) if version and prefix else None


def lacks_cuda(mpi: Software) -> bool:
    """Whether this MPI says that it cannot take device pointers. Only Open MPI tells."""
    if mpi.name != "openmpi" or mpi.prefix is None:
        return False
    report = _output(mpi.prefix / "bin/ompi_info", "--parsable", "--all")
    return "built_with_cuda_support:value:false" in report


def find_driver() -> str | None:
    """The newest CUDA that the NVIDIA driver supports."""
    return _search(r"CUDA (?:UMD )?Version\s*: (\d+\.\d+)", _output("nvidia-smi"))


def nvidia_architectures() -> tuple[str, ...]:
    """What the driver says of this node's GPUs, which beats guessing from their names."""
    report = _output("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    capabilities = set(re.findall(r"^\d+\.\d$", report, re.MULTILINE))
    return tuple(text.replace(".", "") for text in sorted(capabilities, key=numbers))


def _which(name: str) -> Path | None:
    """A program on PATH. Only its folder is resolved, since wrappers go by their own names."""
    found = shutil.which(name)
    return Path(found).parent.resolve() / name if found else None


def _output(*argv: str | Path, **variables: str) -> str:
    return messages_of(argv, os.environ | {"LC_ALL": "C"} | variables)


def _search(pattern: str, text: str) -> str | None:
    match = re.search(pattern, text)
    return match[1] if match else None
