"""hwloc's XML, versions 1 to 3. Read here because no one release of hwloc reads all three."""

import re
from dataclasses import dataclass, replace
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from rankpin.common.errors import RankpinError
from rankpin.common.idlist import MAX_ID
from rankpin.mapper.node import MAX_NUMA_NODES
from rankpin.mapper.topology.survey import FoundCore, FoundMemory, OsDevice, PciDevice, Survey

MAX_DEPTH = 64
MAX_ELEMENTS = 150_000
MAX_MEMBERS = 2_000_000  # of all the different masks of memories and devices together

_DECLARATION = re.compile(r"<\?xml\s[^<>]*+>")
_PCI_TYPE = re.compile(r"(\w{4}) \[(\w{4}):(\w{4})\]")
_RDMA_TYPE, _RDMA_BIT = 3, 32  # an OS device's type is a number up to version 2, then a bit set
_SPEEDS = ("LinuxCapacity", "FrequencyMaxMHz", "FrequencyBaseMHz")


def read_xml(text: str) -> Survey:
    topology = _parse(text)
    version = topology.get("version", "1").partition(".")[0]
    machine = topology.find("object")
    if topology.tag not in ("topology", "root") or machine is None:
        raise RankpinError(
            f"this XML (<{topology.tag[:40]}>) is not an hwloc topology; make one with"
            " `lstopo node.xml`"
        )
    if version not in ("1", "2", "3"):
        raise RankpinError(f"hwloc XML version {version[:9]} is not known; export version 2 or 3")
    try:
        return _Reader(int(version)).read(topology, machine)
    except KeyError as error:
        raise RankpinError(f"an object lacks its {error}; export the node again") from error
    except (ValueError, OverflowError) as error:
        raise RankpinError(f"a value is damaged ({error!s:.80}); export the node again") from error


def _parse(text: str) -> Element:
    builder, depth, count = TreeBuilder(), 0, 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth, count
        depth, count = depth + 1, count + 1
        if depth > MAX_DEPTH:
            raise RankpinError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")
        if count > MAX_ELEMENTS:
            raise RankpinError(f"it has more elements than the limit of {MAX_ELEMENTS:,}")
        builder.start(tag, attributes)

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag)

    def doctype(name: str, system: str | None, public: str | None, has_definitions: bool) -> None:
        if has_definitions:
            raise RankpinError(
                "its DOCTYPE defines entities or defaults, which hwloc never does; export it again"
            )

    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = builder.data, doctype
    try:
        # XML allows nothing before its declaration, but people put comments there.
        parser.Parse(_DECLARATION.sub("", text, count=1), True)
    except expat.ExpatError as error:
        cut_short = depth and not text.rstrip().endswith("</topology>")
        problem = "truncated" if cut_short else "malformed"
        raise RankpinError(f"the XML is {problem} ({error}); export or copy it again") from error
    return builder.close()


@dataclass(frozen=True)
class _Place:
    """What encloses an object."""

    cpuset: str = "0x0"
    package: int = 0
    l3: int | None = None
    l2: int | None = None
    bridges: tuple[str, ...] = ()
    in_group: bool = False


class _Reader:
    def __init__(self, version: int) -> None:
        self.version = version
        self.survey = Survey()
        self.counts = {"package": 0, "l3": 0, "l2": 0}
        self.packages: set[int] = set()
        self.masks: dict[str, frozenset[int]] = {}
        self.budget = MAX_MEMBERS

    def members(self, mask: str) -> frozenset[int]:
        if mask not in self.masks:
            self.masks[mask] = _members(mask)
            self.budget -= len(self.masks[mask])
            if self.budget < 0:
                raise RankpinError(f"its masks hold more CPUs than the limit of {MAX_MEMBERS:,}")
        return self.masks[mask]

    def read(self, topology: Element, machine: Element) -> Survey:
        survey = self.survey
        self.visit(machine, _Place())
        info = _info(topology) | _info(machine)
        survey.name, survey.architecture = info.get("HostName", ""), info.get("Architecture", "")
        survey.cpu_model = survey.cpu_model or info.get("CPUModel", "")
        limits = [machine.get(name) for name in ("cpuset", "online_cpuset", "allowed_cpuset")]
        if sets := [self.members(mask) for mask in limits if mask]:
            survey.allowed_cpus = frozenset.intersection(*sets)
        if mask := machine.get("allowed_nodeset"):
            survey.allowed_memories = self.members(mask) or None
        order = [memory.index for memory in survey.memories]
        survey.distances = _distances(topology, machine, order)
        survey.speeds = self.speeds(topology.findall("cpukind"))
        return survey

    def visit(self, element: Element, outer: _Place) -> None:
        kind = element.get("type", "")
        if kind in ("Core", "PU"):
            self.add_core(element, outer)
        elif kind == "NUMANode":
            self.add_memory(element, outer)
        elif kind == "PCIDev":
            self.add_device(element, outer)
        place = self.enter(kind, element, outer)
        for child in element.findall("object"):
            if kind != "Core" or child.get("type") in ("NUMANode", "Bridge", "PCIDev"):
                self.visit(child, place)

    def enter(self, kind: str, element: Element, outer: _Place) -> _Place:
        cpuset = element.get("cpuset", outer.cpuset)
        package, l3, l2, bridges = outer.package, outer.l3, outer.l2, outer.bridges
        cache = f"L{element.get('depth')}Cache" if kind == "Cache" else kind
        if kind in ("Package", "Socket"):
            package = self.new_package(element)
        elif cache == "L3Cache":
            l3 = self.count("l3")
        elif cache == "L2Cache":
            l2 = self.count("l2")
        elif kind == "Bridge":
            bridges += (element.get("pci_busid") or _host_bridge(element),)
        return _Place(cpuset, package, l3, l2, bridges, in_group=kind == "Group")

    def count(self, level: str) -> int:
        self.counts[level] += 1
        return self.counts[level] - 1

    def new_package(self, element: Element) -> int:
        """Version 1 repeats a package under each of its NUMA nodes, with the same OS number."""
        self.survey.cpu_model = self.survey.cpu_model or _info(element).get("CPUModel", "")
        number = int(element.get("os_index", -1))
        if self.version > 1 or number < 0 or number not in self.packages:
            self.count("package")
        self.packages.add(number)
        return self.counts["package"] - 1

    def add_core(self, element: Element, place: _Place) -> None:
        threads = (each for each in element.iter("object") if each.get("type") == "PU")
        if cpus := [_number(thread) for thread in threads]:
            self.survey.cores.append(FoundCore(cpus, place.package, place.l3, place.l2))

    def add_memory(self, element: Element, place: _Place) -> None:
        cpus = self.members(element.get("cpuset", place.cpuset))
        if not cpus and place.in_group:  # how version 1 says whose memory it is
            cpus = self.members(place.cpuset)
        info = _info(element)
        label = element.get("subtype") or info.get("Type", "")
        memory = FoundMemory(_number(element), cpus, int(element.get("local_memory", 0)), label)
        if len(self.survey.memories) == MAX_NUMA_NODES:
            raise RankpinError(f"it has more NUMA nodes than the limit of {MAX_NUMA_NODES}")
        self.survey.memories.append(replace(memory, label="CXL") if "CXLDevice" in info else memory)

    def add_device(self, element: Element, place: _Place) -> None:
        identity = _PCI_TYPE.match(element.attrib["pci_type"])
        if not identity:
            raise ValueError(f"pci_type {element.get('pci_type')!r}")
        kind, vendor, product = (int(number, 16) for number in identity.groups())
        device = PciDevice(
            address=element.attrib["pci_busid"].lower(),
            kind=kind,
            vendor=vendor,
            product=product,
            cpus=self.members(place.cpuset),
            bridges=place.bridges,
            model=_info(element).get("PCIDevice", ""),
            names=[self.os_device(child) for child in element.findall("object[@type='OSDev']")],
        )
        self.survey.devices.append(device)

    def os_device(self, element: Element) -> OsDevice:
        kind = int(element.get("osdev_type", 0))
        rdma = bool(kind & _RDMA_BIT) if self.version >= 3 else kind == _RDMA_TYPE
        parts = len(element.findall("object[@type='OSDev']"))
        return OsDevice(element.get("name", ""), _info(element), rdma, parts)

    def speeds(self, kinds: list[Element]) -> dict[int, float]:
        infos = [_info(kind) for kind in kinds]
        measured = next((key for key in _SPEEDS if len({i.get(key) for i in infos}) > 1), "")
        speeds: dict[int, float] = {}
        masks = [kind.attrib["cpuset"] for kind in kinds]
        for mask, info in dict(zip(masks, infos, strict=True)).items():
            cpus = self.members(mask)
            if "CoreType" in info:
                speeds |= dict.fromkeys(cpus, 0.5 if info["CoreType"] == "IntelAtom" else 1.0)
            elif measured in info:
                speeds |= dict.fromkeys(cpus, float(info[measured]))
        return speeds


def _info(element: Element) -> dict[str, str]:
    return {info.get("name", ""): info.get("value", "") for info in element.findall("info")}


def _host_bridge(element: Element) -> str:
    """Named as sysfs names it: `0000:[40-41]` is `pci0000:40`."""
    return "pci" + element.get("bridge_pci", "").replace("[", "").partition("-")[0]


def _number(element: Element) -> int:
    number = int(element.attrib["os_index"])
    if not 0 <= number <= MAX_ID:
        raise RankpinError(f"{element.get('type')} {number} is past the limit of {MAX_ID}")
    return number


def _members(mask: str) -> frozenset[int]:
    """A mask is 32-bit words, the highest first; an empty word is zero."""
    words = mask.split(",")[::-1]
    if len(words) * 32 > MAX_ID + 33:
        raise RankpinError(f"a CPU mask is wider than the limit of {MAX_ID + 1} bits")
    members: list[int] = []
    for position, word in enumerate(words):
        if "..." in word:  # and all above
            members += range(32 * position, MAX_ID + 1)
        elif value := int(word or "0", 16):
            members += (32 * position + bit for bit in range(32) if value >> bit & 1)
    return frozenset(members)


def _distances(topology: Element, machine: Element, order: list[int]) -> dict[int, dict[int, int]]:
    values: list[int] = []
    for matrix in machine.findall("distances"):  # version 1
        if int(matrix.attrib["nbobjs"]) == len(order):
            base = float(matrix.attrib["latency_base"])
            values = [round(base * float(cell.attrib["value"])) for cell in matrix]
    for matrix in topology.findall("distances2[@type='NUMANode']"):
        if matrix.get("name", "NUMALatency") == "NUMALatency":
            order, values = _numbers(matrix, "indexes"), _numbers(matrix, "u64values")
    width = len(order)
    if len(values) != width**2:
        return {}
    return {
        start: dict(zip(order, values[row * width : (row + 1) * width], strict=True))
        for row, start in enumerate(order)
    }


def _numbers(matrix: Element, tag: str) -> list[int]:
    return [int(word) for line in matrix.findall(tag) for word in (line.text or "").split()]
