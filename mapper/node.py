"""A compute node, reduced to what placement depends on. CPUs and NUMA nodes have OS numbers."""

from __future__ import annotations

import functools
import itertools
import operator
import typing
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

from rankpin.common import formats
from rankpin.common.formats import Json
from rankpin.common.formatting import counted
from rankpin.common.idlist import format_ids, parse_ids

MAX_CPUS = 32_768
MAX_NUMA_NODES = 1_024  # as in Linux
MAX_DEVICES = 1_024  # GPUs, and again NICs
MAX_TILES = 8

MEMORY_KINDS = ("dram", "hbm", "gpu", "expansion", "none")
VENDORS = ("nvidia", "amd", "intel")
FABRICS = ("slingshot", "infiniband", "omnipath", "efa", "roce")  # in order of preference


@dataclass(frozen=True)
class Core:
    cpus: tuple[int, ...]  # its hardware threads
    package: int
    numa: int  # its domain: the NUMA node that it belongs to
    l3: int | None = None
    little: bool = False  # markedly slower than the node's best cores
    l2: int | None = None  # only where several cores share it


@dataclass(frozen=True)
class Numa:
    index: int
    cpus: frozenset[int]  # those it is local to; HBM shares them with the DRAM beside it
    size: int = 0  # bytes, where known
    kind: str = "dram"  # one of MEMORY_KINDS
    distances: tuple[int, ...] = ()  # to each of Node.numa, where known
    allowed: bool = True


@dataclass(frozen=True)
class Gpu:
    index: int  # as its vendor's tool shows it
    pci: str
    vendor: str  # one of VENDORS
    selector: str  # its name in the vendor's visibility variable
    cpus: frozenset[int] = frozenset()  # the nearest ones, where known
    bridges: tuple[str, ...] = ()  # the PCI bridges above it, from the host bridge down
    model: str = ""
    uuid: str = ""
    part: int | None = None  # which partition or tile of the PCI device it is
    tiles: int = 1  # how many its Intel card holds
    instances: tuple[str, ...] = ()  # the UUIDs of its MIG instances
    device_id: int | None = None  # its PCI product number


@dataclass(frozen=True)
class Nic:
    name: str
    pci: str
    fabric: str  # one of FABRICS
    cpus: frozenset[int] = frozenset()
    bridges: tuple[str, ...] = ()
    port: int = 1
    up: bool = True
    named: bool = True  # False where no driver gave the name, so that no library would know it


@dataclass(frozen=True)
class Node:
    cores: tuple[Core, ...]  # those a job may use, neighbours next to each other
    numa: tuple[Numa, ...]
    gpus: tuple[Gpu, ...] = ()
    nics: tuple[Nic, ...] = ()  # fabric adapters only
    off_limits: tuple[Core, ...] = ()  # reserved, disallowed, or another job's
    name: str = ""
    cpu_model: str = ""
    source: str = ""
    notes: tuple[str, ...] = ()

    @functools.cached_property
    def cpus(self) -> frozenset[int]:
        """Every hardware thread that a job may use."""
        return frozenset(cpu for core in self.cores for cpu in core.cpus)

    @functools.cached_property
    def core_of(self) -> dict[int, Core]:
        """The core of each CPU, off limits or not."""
        return {cpu: core for core in self.off_limits + self.cores for cpu in core.cpus}

    @functools.cached_property
    def _numa_position(self) -> dict[int, int]:
        return {numa.index: position for position, numa in enumerate(self.numa)}

    def numa_node(self, index: int) -> Numa:
        return self.numa[self._numa_position[index]]

    def distance(self, start: int, end: int) -> int:
        """Between two NUMA nodes, in the firmware's units: 10 is local."""
        row = self.numa_node(start).distances
        return row[self._numa_position[end]] if row else 10 if start == end else 20

    def domains_of(self, cpus: Iterable[int]) -> tuple[int, ...]:
        return tuple(sorted({self.core_of[cpu].numa for cpu in cpus if cpu in self.core_of}))

    def packages_of(self, cpus: Iterable[int]) -> tuple[int, ...]:
        return tuple(sorted({self.core_of[cpu].package for cpu in cpus if cpu in self.core_of}))

    def remoteness(self, starts: Iterable[int], ends: Collection[int]) -> tuple[int, bool]:
        """How far apart two sets of NUMA nodes are. Packages decide where distances tie."""
        packages = self._numa_packages
        return min(
            (
                (self.distance(start, end), packages[start].isdisjoint(packages[end]))
                for start in starts
                for end in ends
            ),
            default=(10, False),
        )

    @functools.cached_property
    def _numa_packages(self) -> dict[int, set[int]]:
        return {numa.index: set(self.packages_of(numa.cpus)) for numa in self.numa}

    def pcie_distance(self, gpu: Gpu, nic: Nic) -> str:
        """The path between two devices, in the words of `nvidia-smi topo`; see PCIE_DISTANCES."""
        shared = sum(map(operator.eq, gpu.bridges, nic.bridges))
        if shared >= 2:  # the same root port, hence a switch
            return "PIX" if max(len(gpu.bridges), len(nic.bridges)) - shared <= 1 else "PXB"
        if shared == 1:
            return "PHB"
        ours, theirs = self._device_domains[gpu.cpus], self._device_domains[nic.cpus]
        return "SYS" if set(ours).isdisjoint(theirs) else "NODE"

    @functools.cached_property
    def _device_domains(self) -> dict[frozenset[int], tuple[int, ...]]:
        places = {gpu.cpus for gpu in self.gpus} | {nic.cpus for nic in self.nics}
        return {cpus: self.domains_of(cpus) for cpus in places}

    def noting(self, *notes: str) -> Node:
        return replace(self, notes=self.notes + notes)

    def to_json(self) -> Json:
        return {
            "format": formats.NODE.version,
            "name": self.name,
            "cpu_model": self.cpu_model,
            "source": self.source,
            "notes": list(self.notes),
            "cores": _cores_to_json(self.cores),
            "off_limits": _cores_to_json(self.off_limits),
            "numa": [_to_json(numa) for numa in self.numa],
            "gpus": [_to_json(gpu) for gpu in self.gpus],
            "nics": [_to_json(nic) for nic in self.nics],
        }

    @staticmethod
    def from_json(document: Json) -> Node:
        with formats.NODE.reading(document):
            node = Node(
                cores=_cores_from_json(document["cores"]),
                numa=_parts_from_json(Numa, document["numa"], MAX_NUMA_NODES),
                gpus=_parts_from_json(Gpu, document["gpus"], MAX_DEVICES),
                nics=_parts_from_json(Nic, document["nics"], MAX_DEVICES),
                off_limits=_cores_from_json(document["off_limits"]),
                name=str(document["name"]),
                cpu_model=str(document["cpu_model"]),
                source=str(document["source"]),
                notes=tuple(map(str, document["notes"])),
            )
            _check_consistency(node)
        return node


# One switch; several switches; one host bridge; one NUMA domain; across domains.
PCIE_DISTANCES = ("PIX", "PXB", "PHB", "NODE", "SYS")

_Part = TypeVar("_Part", Core, Numa, Gpu, Nic)
_field_types: Callable[[type], Json] = functools.cache(typing.get_type_hints)


def _to_json(part: Core | Numa | Gpu | Nic) -> Json:
    def plain(value: object) -> object:
        if isinstance(value, frozenset):
            return format_ids(value)
        return list(value) if isinstance(value, tuple) else value

    return {field.name: plain(getattr(part, field.name)) for field in fields(part)}


def _from_json(kind: type[_Part], entries: Json) -> _Part:
    def typed(name: str, wanted: Any) -> Any:
        value, container = entries[name], typing.get_origin(wanted)
        if container is frozenset:
            return frozenset(parse_ids(value))
        if container is tuple:
            return tuple(map(typing.get_args(wanted)[0], value))
        if not isinstance(value, wanted):
            raise TypeError(f"{name} cannot be {value!r}")
        return value

    types = _field_types(kind)
    return kind(**{name: typed(name, types[name]) for name in types if name in entries})


def _cores_to_json(cores: tuple[Core, ...]) -> list[Json]:
    """One entry for each run of like cores, with a list of CPUs for each core."""
    runs = itertools.groupby(cores, key=lambda core: replace(core, cpus=()))
    return [_to_json(like) | {"cpus": [format_ids(c.cpus) for c in run]} for like, run in runs]


def _cores_from_json(runs: list[Json]) -> tuple[Core, ...]:
    cores, threads = [], 0
    for run in runs:
        like = _from_json(Core, run | {"cpus": ()})
        for cpus in map(parse_ids, run["cpus"]):
            cores.append(replace(like, cpus=cpus))
            if (threads := threads + (len(cpus) or 1)) > MAX_CPUS:
                raise ValueError(f"it has more CPUs than the limit of {MAX_CPUS}")
    return tuple(cores)


def _parts_from_json(kind: type[_Part], entries: list[Json], limit: int) -> tuple[_Part, ...]:
    if len(entries) > limit:
        raise ValueError(f"it has more of {kind.__name__} than the limit of {limit}")
    return tuple(_from_json(kind, entry) for entry in entries)


def _check_consistency(node: Node) -> None:
    cores = node.cores + node.off_limits
    faults = {
        "it has no cores": not node.cores or not all(core.cpus for core in cores),
        "a CPU is on two cores": len(node.core_of) != sum(len(core.cpus) for core in cores),
        "a core's NUMA node is missing": {c.numa for c in cores} - {n.index for n in node.numa},
        "its distances are not square": {len(n.distances) for n in node.numa} - {0, len(node.numa)},
        "a kind of memory is unknown": {numa.kind for numa in node.numa} - set(MEMORY_KINDS),
        "a GPU's vendor is unknown": {gpu.vendor for gpu in node.gpus} - set(VENDORS),
        "a GPU's tiles are out of range": any(not 0 < g.tiles <= MAX_TILES for g in node.gpus),
        "a NIC's fabric is unknown": {nic.fabric for nic in node.nics} - set(FABRICS),
    }
    for fault, found in faults.items():
        if found:
            raise ValueError(fault)


def describe_memory(numa: Numa) -> str:
    """As in `125 GiB DRAM`."""
    kinds = {"gpu": "GPU memory", "expansion": "expansion memory", "none": "no memory"}
    size = f"{numa.size / 2**30:.{0 if numa.size >= 10 << 30 else 1}f} GiB " if numa.size else ""
    return size + kinds.get(numa.kind, numa.kind.upper())


def summarise(node: Node) -> str:
    counts = {
        "package": len({core.package for core in node.cores}),
        "NUMA domain": len({core.numa for core in node.cores}),
        "core": len(node.cores),
        "CPU": len(node.cpus),
        "GPU": len(node.gpus),
        "NIC": len(node.nics),
    }
    return ", ".join(counted(count, noun) for noun, count in counts.items())
