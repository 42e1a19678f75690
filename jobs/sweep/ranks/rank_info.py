"""What a rank finds around it: its share of the node, its GPU's state, and software versions."""

import contextlib
import dataclasses
import importlib.metadata
import os
import platform
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from rankpin.common import procfs
from rankpin.jobs.sweep.records import GpuState
from rankpin.kernels.bench import telemetry
from rankpin.mapper.binding.observe import Observation
from rankpin.mapper.node import Node

_DRIVER_FILES = {
    "nvidia_driver": "/proc/driver/nvidia/version",
    "amdgpu_driver": "/sys/module/amdgpu/version",
}


def thread_count(seen: Observation, node: Node, environ: Mapping[str, str]) -> int:
    """Unbound ranks get an even share of the cores, lest oversubscription pose as placement."""
    stated = environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if stated.isdecimal() and int(stated):
        return int(stated)
    if seen.planned:
        return seen.planned.rank.threads
    return max(1, (len(seen.cores) or len(node.cores)) // seen.local_ranks)


def available_memory() -> int | None:
    """Bytes that this node could still give."""
    found = re.search(r"^MemAvailable:\s*(\d+) kB", procfs.read(".", "meminfo"), re.MULTILINE)
    return int(found[1]) << 10 if found else None


def gpu_state(name: str, pci: str, readings: list[telemetry.Reading]) -> GpuState:
    reading = telemetry.under_load(readings)
    return GpuState(name, pci.lower(), **(dataclasses.asdict(reading) if reading else {}))


def versions(packages: Iterable[str] = ()) -> dict[str, str]:
    found = {"python": platform.python_version(), "kernel": os.uname().release}
    for package in ("rankpin", *packages):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    for name, path in _DRIVER_FILES.items():
        with contextlib.suppress(OSError):
            if version := re.search(r"\d+(\.\d+)+", Path(path).read_text()):
                found[name] = version[0]
    return found
