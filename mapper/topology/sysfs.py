"""The live node as Linux shows it, for machines without hwloc."""

import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path

from rankpin.common.grouping import grouped
from rankpin.common.idlist import parse_ids
from rankpin.mapper.topology.survey import FoundCore, FoundMemory, OsDevice, PciDevice, Survey

_PCI_STEP = re.compile(r"pci[0-9a-f]+:[0-9a-f]+|[0-9a-f]+:[0-9a-f]{2}:[0-9a-f]{2}\.\d")


def read(path: Path) -> str:
    """Empty where the kernel does not offer the file."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def read_sysfs(root: Path) -> Survey:
    folder = root / "sys/devices/system/cpu"
    online = parse_ids(read(folder / "online")) or range(os.cpu_count() or 1)
    cpus = {cpu: folder / f"cpu{cpu}" for cpu in online}
    model = re.search(r"^(?:model name|cpu)\s*: (.*)", read(root / "proc/cpuinfo"), re.MULTILINE)
    survey = Survey(
        cores=_cores(cpus),
        speeds=_speeds(root, cpus),
        name=platform.node(),
        cpu_model=model[1] if model else "",
        architecture=platform.machine(),
    )
    _add_memories(survey, root / "sys/devices/system/node")
    domains = {memory.index: memory.cpus for memory in survey.memories}
    survey.devices = list(_devices(root / "sys/bus/pci/devices", domains, frozenset(cpus)))
    return survey


def _cores(cpus: dict[int, Path]) -> list[FoundCore]:
    """In hwloc's order: by the lowest CPU of the package, then the NUMA node, the L3 and the L2."""
    siblings = grouped(cpus, lambda cpu: read(cpus[cpu] / "topology/thread_siblings_list") or cpu)
    places = {tuple(threads): _enclosing(cpus[threads[0]]) for threads in siblings.values()}
    lowest: dict[tuple[str, ...], int] = {}
    for threads, place in places.items():
        for depth in range(len(place)):
            lowest.setdefault(place[: depth + 1], threads[0])
    cores = sorted(places, key=lambda core: [lowest[places[core][: d + 1]] for d in range(4)])
    packages, _, l3s, l2s = (
        {name: number for number, name in enumerate(dict.fromkeys(names)) if name}
        for names in zip(*(places[core] for core in cores), strict=True)
    )
    return [
        FoundCore(list(core), packages.get(package, 0), l3s.get(l3), l2s.get(l2))
        for core in cores
        for package, _, l3, l2 in [places[core]]
    ]


def _enclosing(cpu: Path) -> tuple[str, str, str, str]:
    """Names for a CPU's package, NUMA node, L3 and L2."""
    caches = {
        read(cache / "level"): read(cache / "shared_cpu_list")
        for cache in cpu.glob("cache/index*")
        if read(cache / "type") != "Instruction"
    }
    numa = next((link.name for link in cpu.glob("node[0-9]*")), "")
    return (
        read(cpu / "topology/physical_package_id"),
        numa,
        caches.get("3", ""),
        caches.get("2", ""),
    )


def _speeds(root: Path, cpus: dict[int, Path]) -> dict[int, float]:
    if atoms := parse_ids(read(root / "sys/devices/cpu_atom/cpus")):
        return dict.fromkeys(cpus, 1.0) | dict.fromkeys(atoms, 0.5)
    for name in ("cpu_capacity", "cpufreq/cpuinfo_max_freq"):
        speeds = {cpu: float(text) for cpu, path in cpus.items() if (text := read(path / name))}
        if len(set(speeds.values())) > 1:
            return speeds
    return {}


def _add_memories(survey: Survey, folder: Path) -> None:
    indexes = parse_ids(read(folder / "online"))
    cpus = {i: frozenset(parse_ids(read(folder / f"node{i}/cpulist"))) for i in indexes}
    for index in indexes:
        node = folder / f"node{index}"
        row = dict(zip(indexes, map(int, read(node / "distance").split()), strict=False))
        survey.distances[index] = row
        size = re.search(r"MemTotal:\s*(\d+) kB", read(node / "meminfo"))
        # As in hwloc, memory without CPUs is local to those that the firmware names, or else to
        # the nearest, unless all are equally near.
        near = [int(link.name[4:]) for link in node.glob("access[01]/initiators/node[0-9]*")]
        others = grouped((other for other in row if other != index), row.__getitem__)
        if not near and len(others) > 1:
            near = others[min(others)]
        local = cpus[index] or frozenset().union(*(cpus.get(other, ()) for other in near))
        survey.memories.append(FoundMemory(index, local, int(size[1]) << 10 if size else 0))


def _devices(
    folder: Path, domains: dict[int, frozenset[int]], online: frozenset[int]
) -> Iterator[PciDevice]:
    for link in sorted(folder.glob("*")):
        kind, vendor, product = (
            int(read(link / name) or "0", 16) for name in ("class", "vendor", "device")
        )
        local = online.intersection(parse_ids(read(link / "local_cpulist")))
        yield PciDevice(
            address=link.name,
            kind=kind >> 8,
            vendor=vendor,
            product=product,
            cpus=local or domains.get(int(read(link / "numa_node") or -1), online),
            bridges=tuple(filter(_PCI_STEP.fullmatch, link.resolve().parent.parts)),
            names=[
                *(OsDevice(e.name) for kind in ("net", "cxi") for e in link.glob(f"{kind}/*")),
                *map(_rdma_device, link.glob("infiniband/*")),
            ],
        )


def _rdma_device(folder: Path) -> OsDevice:
    states = {f"Port{port.name}State": read(port / "state")[:1] for port in folder.glob("ports/*")}
    return OsDevice(folder.name, states, rdma=True)
