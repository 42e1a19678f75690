"""Deciding what an environment for a node holds: its compiler, CUDA, Slurm and MPI."""

import platform
import re
from collections.abc import Iterator
from dataclasses import dataclass

from rankpin.common.errors import RankpinError, unknown
from rankpin.envs import cuda, site
from rankpin.envs.compatibility import FACTS, Software, numbers, within
from rankpin.envs.gpus import Gpus
from rankpin.envs.site import Compiler

DEFAULT_FABRIC = "infiniband"

_COMPILER_NAMES = {"gcc": "gcc", "llvm": "llvm", "clang": "llvm"}


@dataclass(frozen=True)
class Stack:
    compiler: Compiler
    gpus: Gpus | None = None
    cuda: str | None = None
    driver: str | None = None  # the newest CUDA that the driver supports, if known
    slurm: Software | None = None
    mpi: Software | None = None  # the site's; without one, Spack builds Open MPI
    fabric: str = DEFAULT_FABRIC

    @property
    def has_kernels(self) -> bool:
        return self.cuda is not None and within(self.cuda, cuda.KERNELS_RELEASE)


def decide(
    gpus: Gpus | None,
    *,
    compiler: str | None = None,
    cuda_pin: str | None = None,
    driver: str | None = None,
    build_mpi: bool = False,
    fabric: str | None = None,
) -> Stack:
    """A stack for `gpus` from this site's software. An impossible one is refused."""
    chosen = _compiler(compiler)
    vendor = gpus.vendor if gpus else None
    version = None
    if vendor == "nvidia" or cuda_pin is not None:
        architectures = gpus.architectures if gpus else ()
        needs = cuda.Needs(chosen.software, architectures, driver, platform.machine())
        version = cuda.choose(needs, cuda_pin)
    if version and vendor != "nvidia":
        raise RankpinError("--cuda needs an NVIDIA GPU; name one, as in --gpu sm_90")
    if gpus and not gpus.architectures and gpus.vendor in FACTS["architectures"]:
        raise RankpinError(
            f"cannot tell the architecture of this node's {gpus.vendor.upper()} GPUs; "
            "name it, as in --gpu sm_90 or --gpu gfx90a"
        )
    if vendor == "amd" and chosen.programs and "fortran" not in chosen.programs:
        raise RankpinError(
            f"Spack's ROCm recipes ask for a Fortran compiler, and {chosen.software} has none; "
            "use a gcc that has gfortran"
        )
    mpi = None if build_mpi else site.find_mpi()
    return Stack(chosen, gpus, version, driver, site.find_slurm(), mpi, fabric or DEFAULT_FABRIC)


def caveats(stack: Stack) -> Iterator[str]:
    """What the user should know before building `stack`."""
    compiler = stack.compiler.software
    if not stack.compiler.programs:
        yield f"{compiler} is not on PATH; if Spack lacks it, run `spack install {compiler}` first"
    if stack.cuda and not stack.has_kernels:
        release = cuda.KERNELS_RELEASE
        newest = cuda.newest_compiler(release, compiler.name)
        yield (
            f"rankpin's GPU kernels are left out: under Spack they need --cuda {release}, "
            f"which accepts {newest.name} up to {newest.version}"
        )
    if stack.cuda and stack.driver and numbers(stack.cuda)[:2] > numbers(stack.driver):
        yield f"the driver supports CUDA {stack.driver}, so it cannot load PTX from {stack.cuda}"
    if stack.cuda and not stack.driver:
        yield "the NVIDIA driver is unknown; give --driver, or run `rankpin env check` on the node"
    if stack.cuda and stack.mpi and site.lacks_cuda(stack.mpi):
        yield f"the site's {stack.mpi} is not CUDA-aware; --build-mpi builds one that is"
    if stack.slurm is None:
        yield "found no Slurm on PATH, so the environment has no Slurm support"


def _compiler(pin: str | None) -> Compiler:
    if pin is None:
        found = (site.find_compiler(Software(name, "")) for name in site.COMPILERS)
        compiler = next(filter(None, found), None)
        if compiler is None:
            raise RankpinError(
                "found neither gcc with g++ nor clang on PATH; "
                "load a compiler, or name one that Spack has, as in --compiler gcc@14"
            )
    else:
        wanted = _parse_compiler(pin)
        compiler = site.find_compiler(wanted) or Compiler(wanted, {})
        if not compiler.software.version:
            raise RankpinError(f"{pin} is not on PATH; load it, or give its version: {pin}@14")
    software = compiler.software
    oldest = FACTS["oldest_compiler"][software.name]
    if numbers(software.version) < numbers(oldest) and not within(oldest, software.version):
        raise RankpinError(f"{software} is too old; load {software.name} {oldest} or later")
    return compiler


def _parse_compiler(pin: str) -> Software:
    match = re.fullmatch(r"%?([a-z]+)(?:[@ /-]?=?([0-9]+(?:\.[0-9]+){0,2}))?", pin.strip().lower())
    if match is None:
        raise RankpinError(f"cannot read the compiler {pin!r}; write it like gcc@14 or clang@18.1")
    if match[1] not in _COMPILER_NAMES:
        raise RankpinError(unknown("compiler", match[1], _COMPILER_NAMES))
    return Software(_COMPILER_NAMES[match[1]], match[2] or "")
