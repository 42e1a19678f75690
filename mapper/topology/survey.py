"""What a reader found, before any of it is interpreted. Every reader fills in the same survey."""

from dataclasses import dataclass, field


@dataclass
class FoundCore:
    cpus: list[int]
    package: int = 0
    l3: int | None = None
    l2: int | None = None


@dataclass
class FoundMemory:
    index: int
    cpus: frozenset[int]  # those it is said to be local to
    size: int
    label: str = ""  # hwloc's subtype, such as HBM


@dataclass
class OsDevice:
    """A driver's name for a PCI device, such as nvml0 or mlx5_0."""

    name: str
    info: dict[str, str] = field(default_factory=dict)
    rdma: bool = False
    parts: int = 0


@dataclass
class PciDevice:
    address: str
    kind: int  # class and subclass
    vendor: int
    product: int
    cpus: frozenset[int]
    bridges: tuple[str, ...] = ()
    model: str = ""
    names: list[OsDevice] = field(default_factory=list)


@dataclass
class Survey:
    cores: list[FoundCore] = field(default_factory=list)
    memories: list[FoundMemory] = field(default_factory=list)
    devices: list[PciDevice] = field(default_factory=list)
    distances: dict[int, dict[int, int]] = field(default_factory=dict)
    speeds: dict[int, float] = field(default_factory=dict)  # by CPU, in any one unit
    allowed_cpus: frozenset[int] | None = None
    allowed_memories: frozenset[int] | None = None
    name: str = ""
    cpu_model: str = ""
    architecture: str = ""
