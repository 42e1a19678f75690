"""A short YAML description of a regular node, for one that cannot be logged in to yet."""

from dataclasses import dataclass
from pathlib import Path

from rankpin.common import formats
from rankpin.common.errors import RankpinError
from rankpin.common.idlist import parse_ids
from rankpin.common.yamlfile import Value
from rankpin.mapper.node import (
    FABRICS,
    MAX_CPUS,
    MAX_DEVICES,
    MAX_NUMA_NODES,
    MAX_TILES,
    VENDORS,
    Core,
    Gpu,
    Nic,
    Node,
    Numa,
)
from rankpin.mapper.topology.intel import as_tiles
from rankpin.mapper.topology.narrowing import keep_cpus

_KEYS = (
    *("format", "name", "source", "unconfirmed", "cpu"),
    *("packages", "numa", "l3", "cores", "smt", "siblings", "reserved"),
    *("memory_gib", "hbm_gib", "gpus", "nics"),
)
_LEVELS = ("package", "numa", "l3")

Entries = dict[str, Value]
Places = dict[str, list[frozenset[int]]]  # the CPUs of each package, domain and L3


@dataclass(frozen=True)
class _Shape:
    """Counts for the whole node, but for `smt`."""

    packages: int
    numa: int
    l3: int
    cores: int
    smt: int
    adjacent: bool

    def core(self, index: int) -> Core:
        first, step = (index * self.smt, 1) if self.adjacent else (index, self.cores)
        return Core(
            cpus=tuple(first + thread * step for thread in range(self.smt)),
            package=index * self.packages // self.cores,
            numa=index * self.numa // self.cores,
            l3=index * self.l3 // self.cores if self.l3 else None,
        )


def read_description(document: Value) -> Node:
    entries = document.mapping(_KEYS, required=["cores"])
    if "format" in entries and not formats.DESCRIPTION.reads(entries["format"].integer()):
        raise entries["format"].error(formats.DESCRIPTION.refusal(entries["format"].integer()))
    shape = _shape(entries)
    cores = tuple(map(shape.core, range(shape.cores)))
    counts = zip(_LEVELS, (shape.packages, shape.numa, shape.l3), strict=True)
    places = {level: _split(cores, count) for level, count in counts}
    gpus = _gpus(entries["gpus"], places) if "gpus" in entries else ()
    name = _text(entries, "name") or Path(document.source).stem
    node = Node(
        cores=cores,
        numa=_memories(entries, places["numa"]),
        gpus=as_tiles(gpus),
        nics=_nics(entries["nics"], places, gpus) if "nics" in entries else (),
        name=name,
        cpu_model=_text(entries, "cpu"),
        source=_text(entries, "source") or document.source,
        notes=tuple(
            f"not confirmed in the description of {name}: {text}"
            for text in _texts(entries, "unconfirmed")
        ),
    )
    return _without_reserved(node, entries["reserved"]) if "reserved" in entries else node


def _shape(entries: Entries) -> _Shape:
    def count(key: str, default: int, most: int) -> int:
        number = entries[key].integer(1) if key in entries else default
        if number > most:
            raise entries[key].error(f"{number} is past the limit of {most}")
        return number

    cores = count("cores", 1, MAX_CPUS)
    packages = count("packages", 1, MAX_NUMA_NODES)
    numa, l3 = count("numa", packages, MAX_NUMA_NODES), count("l3", 0, MAX_CPUS)
    for key, parts in (("packages", packages), ("numa", numa), ("l3", l3)):
        if parts and cores % parts:
            raise entries[key].error(f"{cores} cores do not divide into {parts}; count per node")
        if parts % packages:
            raise entries[key].error(f"{packages} packages cannot share {parts}; count per node")
    siblings = entries["siblings"].choice(("apart", "adjacent")) if "siblings" in entries else ""
    smt = count("smt", 1, MAX_CPUS // cores)
    return _Shape(packages, numa, l3, cores, smt, siblings == "adjacent")


def _split(cores: tuple[Core, ...], parts: int) -> list[frozenset[int]]:
    size = len(cores) // (parts or 1)
    runs = (cores[part * size : (part + 1) * size] for part in range(parts))
    return [frozenset(cpu for core in run for cpu in core.cpus) for run in runs]


def _memories(entries: Entries, domains: list[frozenset[int]]) -> tuple[Numa, ...]:
    def size(key: str) -> int:
        return (entries[key].integer(1) << 30) // len(domains) if key in entries else 0

    tiers = [("dram", size("memory_gib"))]
    if "hbm_gib" in entries:
        if 2 * len(domains) > MAX_NUMA_NODES:
            problem = f"with an HBM node for each domain, it has over {MAX_NUMA_NODES} NUMA nodes"
            raise entries["hbm_gib"].error(problem)
        tiers.append(("hbm", size("hbm_gib")))
    memories = [(cpus, share, kind) for kind, share in tiers for cpus in domains]
    return tuple(Numa(index, *memory) for index, memory in enumerate(memories))


def _gpus(section: Value, places: Places) -> tuple[Gpu, ...]:
    entries = section.mapping(("vendor", "model", "pci", "tiles", *_LEVELS), required=["vendor"])
    vendor = entries["vendor"].choice(VENDORS)
    localities = [places[level][number] for level, number in _positions(section, places)]
    # No real device is in this domain, so a made-up address is never taken for a real one.
    made_up = [f"ffff:{index // 32:02x}:{index % 32:02x}.0" for index in range(len(localities))]
    addresses = [text.lower() for text in _one_each(entries, "pci", len(localities))] or made_up
    tiles = entries["tiles"].integer(1) if "tiles" in entries else 1
    if tiles > (MAX_TILES if vendor == "intel" else 1):
        raise entries["tiles"].error(f"only Intel cards have tiles, and at most {MAX_TILES}")
    model = _text(entries, "model")
    return tuple(
        Gpu(index, pci, vendor, str(index), cpus, model=model, tiles=tiles)
        for index, (pci, cpus) in enumerate(zip(addresses, localities, strict=True))
    )


def _nics(section: Value, places: Places, gpus: tuple[Gpu, ...]) -> tuple[Nic, ...]:
    entries = section.mapping(("fabric", "names", "gpu", *_LEVELS), required=["fabric"])
    fabric = entries["fabric"].choice(FABRICS)
    places = places | {"gpu": [gpu.cpus for gpu in gpus]}
    localities = [places[level][number] for level, number in _positions(section, places)]
    names = _one_each(entries, "names", len(localities))
    return tuple(
        Nic(names[index] if names else f"nic{index}", "", fabric, cpus, named=bool(names))
        for index, cpus in enumerate(localities)
    )


def _positions(section: Value, places: Places) -> list[tuple[str, int]]:
    """What each device is attached to."""
    given = [(key, value) for key, value in section.mapping().items() if key in places]
    if len(given) != 1:
        raise section.error(f"say where each one is with one list: {', '.join(places)}")
    level, value = given[0]
    numbers = [item.integer() for item in value.items()]
    if len(numbers) > MAX_DEVICES:
        raise value.error(f"more devices than the limit of {MAX_DEVICES}")
    if (last := max(numbers, default=-1)) >= len(places[level]):
        raise value.error(f"there is no {level} {last}: the node has {len(places[level])}, from 0")
    return [(level, number) for number in numbers]


def _one_each(entries: Entries, key: str, count: int) -> list[str]:
    texts = _texts(entries, key)
    if texts and not len(texts) == len(set(texts)) == count:
        raise entries[key].error(f"expected {count} different values, one for each device")
    return texts


def _without_reserved(node: Node, reserved: Value) -> Node:
    text = ",".join(item.text() for item in reserved.items())
    try:
        cpus = set(parse_ids(text))
    except RankpinError as error:
        raise reserved.error(str(error)) from error
    if not cpus <= node.cpus:
        raise reserved.error(f"there is no CPU {max(cpus)}; the last is {max(node.cpus)}")
    free = {cpu for core in node.cores if cpus.isdisjoint(core.cpus) for cpu in core.cpus}
    if not free:
        raise reserved.error("no core would be left")
    return keep_cpus(node, free)


def _texts(entries: Entries, key: str) -> list[str]:
    items = entries[key].items() if key in entries else []
    return [" ".join(item.text().split()) for item in items if item.text()]


def _text(entries: Entries, key: str) -> str:
    return "; ".join(_texts(entries, key))
