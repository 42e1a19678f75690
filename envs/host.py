"""What a node offers to the packages of a lock file. None stands for unknown."""

import platform
import sys
from dataclasses import dataclass

import archspec.cpu
from archspec.cpu.detect import detected_info

from rankpin.envs import site
from rankpin.envs.compatibility import Software
from rankpin.envs.gpus import Gpus


@dataclass(frozen=True)
class Host:
    gpus: Gpus | None = None
    driver: str | None = None  # the newest CUDA that the driver supports
    fabric: str | None = None
    cpu: archspec.cpu.Microarchitecture | None = None
    libc: Software | None = None
    mpi: Software | None = None  # whose launcher is on PATH


def this_host(gpus: Gpus | None, driver: str | None, fabric: str | None) -> Host:
    name, version = platform.libc_ver()
    libc = Software(name or ("musl" if sys.platform == "linux" else sys.platform), version)
    return Host(gpus, driver, fabric, _this_cpu(), libc, site.find_mpi())


def _this_cpu() -> archspec.cpu.Microarchitecture:
    """With every feature that it reports: a virtual CPU may match only a generic level."""
    nearest = archspec.cpu.host()
    features = nearest.features | detected_info().features
    return archspec.cpu.Microarchitecture("this CPU", [nearest], nearest.vendor, features, {})
