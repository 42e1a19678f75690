"""What a node offers to the packages of a lock file. None stands for unknown."""

import platform
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from rankpin.envs import site
from rankpin.envs.compatibility import Software
from rankpin.envs.gpus import Gpus


@dataclass(frozen=True)
class Host:
    gpus: Gpus | None = None
    driver: str | None = None  # the newest CUDA that the driver supports
    machine: str | None = None
    cpu_features: frozenset[str] | None = None
    libc: Software | None = None
    mpi: Software | None = None  # whose launcher is on PATH


def this_host(gpus: Gpus | None, driver: str | None) -> Host:
    name, version = platform.libc_ver()
    return Host(
        gpus=gpus,
        driver=driver,
        machine=platform.machine(),
        cpu_features=_cpu_features(),
        libc=Software(name or ("musl" if sys.platform == "linux" else sys.platform), version),
        mpi=site.find_mpi(),
    )


def _cpu_features() -> frozenset[str] | None:
    try:
        listing = Path("/proc/cpuinfo").read_text()
    except OSError:
        return None
    match = re.search(r"^(?:flags|Features)\s*:(.*)", listing, re.MULTILINE)
    return frozenset(match[1].split()) if match else None
