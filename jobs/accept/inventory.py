"""What a node has, and its GPUs' health. Run there as `python -m THIS`, which prints JSON."""

import importlib.util
import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from rankpin.common import nvml, procfs
from rankpin.common.programs import output_of
from rankpin.kernels.bench import telemetry
from rankpin.kernels.workloads import gpu_health
from rankpin.kernels.workloads.gpu_health import GpuHealth
from rankpin.mapper import load_node
from rankpin.mapper.node import Gpu, Nic
from rankpin.mapper.topology.gpus import find_gpus
from rankpin.mapper.topology.live import live_node
from rankpin.mapper.topology.sysfs import read, read_sysfs

MARK = "rankpin inventory: "

_XID_SECONDS = 2 * 3600  # how far back in the kernel's log an Xid counts
_XID = re.compile(r"^\[\s*([\d.]+)\].*NVRM: Xid \(PCI:([0-9a-f:]+)[^)]*\): (\d+)", re.MULTILINE)


@dataclass(frozen=True)
class GpuInventory:
    index: int
    model: str
    health: GpuHealth
    throttling: list[str]
    other_processes: list[str]

    @property
    def label(self) -> str:
        return f"GPU {self.index} ({self.health.pci})"


@dataclass(frozen=True)
class NicInventory:
    name: str
    up: bool
    gigabits: float | None
    pcie_lanes: int | None


@dataclass(frozen=True)
class Inventory:
    # Of the whole node.
    cpu_model: str
    cores: int
    cpus: int
    domains: int
    memory_bytes: int
    gpus_on_bus: int
    nics: list[NicInventory]
    driver: str | None
    logged_xids: list[tuple[str, int]] | None  # PCI device and Xid; None if dmesg is closed to us

    # Of the part that this job may use.
    job_cores: int
    job_domains: int
    gpus: list[GpuInventory]
    gpus_are_limited: bool  # on purpose, by Slurm or a visibility variable
    gpus_span_domains: bool
    has_cupy: bool

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        gpus = [GpuInventory(**{**g, "health": GpuHealth(**g["health"])}) for g in document["gpus"]]
        nics = [NicInventory(**nic) for nic in document["nics"]]
        return cls(**{**document, "gpus": gpus, "nics": nics})


def take_inventory() -> Inventory:
    whole, ours = live_node(), load_node()
    every_cpu = whole.core_of.keys()
    domains = ours.domains_of(ours.cpus)
    near_gpus = ours.domains_of(cpu for gpu in ours.gpus for cpu in gpu.cpus)
    memory = re.search(r"^MemTotal:\s*(\d+) kB", procfs.read(".", "meminfo"), re.MULTILINE)
    granted = os.environ.get("SLURM_GPUS_ON_NODE") == str(len(ours.gpus))
    library = nvml.library()
    return Inventory(
        cpu_model=whole.cpu_model,
        cores=len(whole.cores) + len(whole.off_limits),
        cpus=len(every_cpu),
        domains=len(whole.domains_of(every_cpu)),
        memory_bytes=int(memory[1]) << 10 if memory else 0,
        gpus_on_bus=len(find_gpus(read_sysfs(Path("/")).devices)),
        nics=list(map(_nic, whole.nics)),
        driver=library.nvmlSystemGetDriverVersion() if library else None,
        logged_xids=_logged_xids() if ours.gpus else [],
        job_cores=len(ours.cores),
        job_domains=len(domains),
        gpus=list(map(_gpu, ours.gpus)),
        gpus_are_limited=granted or len(ours.gpus) < len(whole.gpus),
        gpus_span_domains=set(domains) <= set(near_gpus),
        has_cupy=importlib.util.find_spec("cupy") is not None,
    )


def recent_xids(kernel_log: str, uptime: float) -> list[tuple[str, int]]:
    found = _XID.findall(kernel_log)
    recent = ((pci, int(xid)) for time, pci, xid in found if float(time) > uptime - _XID_SECONDS)
    return list(dict.fromkeys(recent))


def _logged_xids() -> list[tuple[str, int]] | None:
    log, uptime = output_of(["dmesg"]), procfs.read(".", "uptime").split()
    return recent_xids(log, float(uptime[0])) if log and uptime else None


def _gpu(gpu: Gpu) -> GpuInventory:
    if gpu.vendor != "nvidia" or gpu.instances:
        health = GpuHealth(gpu.pci, "only NVIDIA's GPUs are supported, and not under MIG")
        return GpuInventory(gpu.index, gpu.model, health, [], [])
    health = gpu_health.read(gpu.pci)
    with telemetry.watch(gpu.pci) as readings:
        pass
    names = {pid: procfs.read(pid, "comm").strip() for pid in health.pids or ()}
    others = [f"{pid} {name}".strip() for pid, name in names.items() if name != "nvidia-cuda-mps"]
    throttling = list(readings[0].throttling) if readings else []
    return GpuInventory(gpu.index, health.model or gpu.model, health, throttling, others)


def _nic(nic: Nic) -> NicInventory:
    device = Path("/sys/bus/pci/devices", nic.pci)
    rate = read(device / f"infiniband/{nic.name}/ports/{nic.port}/rate")
    lanes = read(device / "current_link_width")
    gigabits = float(rate.split()[0]) if rate else None
    return NicInventory(nic.name, nic.up, gigabits, int(lanes) if lanes.isdecimal() else None)


if __name__ == "__main__":
    print(MARK + json.dumps(asdict(take_inventory())))
