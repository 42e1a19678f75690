"""What the GPU drivers know and hwloc may not: each GPU's identity, and whether it is ours.

A job's device cgroup hides other jobs' GPUs from the driver, which then numbers the rest from 0.
The PCI bus goes on showing them all.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from rankpin.common.formatting import counted
from rankpin.common.grouping import grouped
from rankpin.common.programs import output_of
from rankpin.mapper.node import Gpu, Node
from rankpin.mapper.topology.gpus import gpu_order, pci_order
from rankpin.mapper.topology.sysfs import read


@dataclass(frozen=True)
class _Identity:
    pci: str
    uuid: str = ""
    model: str = ""
    instances: tuple[str, ...] = ()


def identify(node: Node, root: Path, environ: Mapping[str, str]) -> Node:
    """`node` with the GPUs that each loaded driver offers, numbered as its runtime will."""
    nvidia = _from_nvidia_smi(environ) or _from_procfs(root)
    for vendor, identities in (("nvidia", nvidia), ("amd", _from_kfd(root))):
        if identities is not None:
            node = _with_identities(node, vendor, identities)
    return node


def may_use(device: Path) -> bool:
    return os.access(device, os.R_OK | os.W_OK)  # this asks the device cgroup too


def _with_identities(node: Node, vendor: str, identities: list[_Identity]) -> Node:
    seen = {gpu.pci: gpu for gpu in node.gpus if gpu.vendor == vendor}
    gpus = [gpu for gpu in node.gpus if gpu.vendor != vendor]
    for pci, parts in grouped(enumerate(identities), lambda pair: pair[1].pci).items():
        card = seen.get(pci) or Gpu(0, pci, vendor, "")
        gpus += [
            replace(
                card,
                index=index,
                selector=str(index),
                uuid=identity.uuid,
                model=identity.model or card.model,
                part=part if len(parts) > 1 else None,
                instances=identity.instances,
            )
            for part, (index, identity) in enumerate(parts)
        ]
    node = replace(node, gpus=tuple(sorted(gpus, key=gpu_order)))
    if hidden := seen.keys() - {identity.pci for identity in identities}:
        return node.noting(f"the driver does not offer this job {counted(len(hidden), 'GPU')}")
    return node


def _from_nvidia_smi(environ: Mapping[str, str]) -> list[_Identity]:
    query = ["nvidia-smi", "--query-gpu=pci.bus_id,uuid,name", "--format=csv,noheader"]
    table = output_of(query, environ) or ""
    rows = re.findall(r"^([0-9A-Fa-f]+)(:\S+), (GPU-\S+), (.*)", table, re.MULTILINE)
    listing = output_of(["nvidia-smi", "-L"], environ) if rows else ""
    instances = {
        uuids[0]: tuple(uuids[1:])
        for block in re.split(r"^GPU ", listing or "", flags=re.MULTILINE)
        if (uuids := re.findall(r"UUID: ([^\s)]+)", block))
    }
    found = [
        _Identity(f"{int(domain, 16):04x}{rest.lower()}", uuid, model, instances.get(uuid, ()))
        for domain, rest, uuid, model in rows
    ]
    return sorted(found, key=lambda identity: pci_order(identity.pci))


def _from_procfs(root: Path) -> list[_Identity] | None:
    folders = sorted(root.glob("proc/driver/nvidia/gpus/*"), key=lambda f: pci_order(f.name))
    found = []
    for folder in folders:
        facts = dict(re.findall(r"^([^:\n]+):[ \t]*(.*)", read(folder / "information"), re.M))
        if may_use(root / f"dev/nvidia{facts.get('Device Minor')}"):
            uuid = facts.get("GPU UUID", "")
            known = "" if "?" in uuid else uuid  # question marks until the GPU is first opened
            found.append(_Identity(folder.name.lower(), known, facts.get("Model", "")))
    return found if folders else None


def _from_kfd(root: Path) -> list[_Identity] | None:
    """ROCm numbers GPUs in the order of the kernel's topology nodes, not in PCI order."""
    folders = sorted(root.glob("sys/class/kfd/kfd/topology/nodes/*"), key=lambda f: int(f.name))
    found = []
    for folder in folders:
        lines = re.findall(r"^(\w+) (\d+)$", read(folder / "properties"), re.MULTILINE)
        facts = {name: int(value) for name, value in lines}
        render = root / f"dev/dri/renderD{facts.get('drm_render_minor')}"
        if facts.get("simd_count") and may_use(render):
            # The low three bits number a GPU's partitions, which are no PCI functions.
            bus, slot = divmod(facts.get("location_id", 0) >> 3, 32)
            pci = f"{facts.get('domain', 0):04x}:{bus:02x}:{slot:02x}.0"
            unique = facts.get("unique_id")
            found.append(_Identity(pci, f"{unique:016x}" if unique else ""))
    return found if folders else None
