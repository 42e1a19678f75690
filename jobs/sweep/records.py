"""A record: what one repeat of one point measured, and where and with what it ran."""

import dataclasses
import functools
import statistics
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeVar

from rankpin.jobs.sweep.points import Point
from rankpin.kernels.workloads.metric import Ceilings, Metric

Outcome = Literal["ok", "failed", "timeout", "out-of-memory"]
_Stored = TypeVar("_Stored")


@dataclass(frozen=True, slots=True)
class RecordedBinding:
    cpus: tuple[int, ...]
    threads: int  # planned: for computing; observed: all that the process had
    policy: str | None
    nodes: tuple[int, ...]  # NUMA nodes
    gpus: tuple[str, ...]  # PCI addresses
    pages_kib: tuple[int, ...] = ()  # observed only: private memory on each NUMA node


@dataclass(frozen=True, slots=True)
class GpuState:
    """The GPU that a rank used. The readings are medians under load, None without NVML."""

    name: str
    pci: str
    sm_clock_mhz: float | None = None
    memory_clock_mhz: float | None = None
    power_watts: float | None = None
    temperature_celsius: float | None = None
    throttling: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class RankRecord:
    rank: int
    host: str
    local_rank: int
    samples: tuple[float, ...]  # see Metric; empty for a rank that took no part
    observed: RecordedBinding
    planned: RecordedBinding | None = None  # None if unbound
    gpu: GpuState | None = None
    threads: int | None = None  # that it was told to compute with
    evidence: Mapping[str, Any] | None = None  # see PreparedWorkload

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        return cls(
            document["rank"],
            document["host"],
            document["local_rank"],
            tuple(document["samples"]),
            from_fields(RecordedBinding, document["observed"]),
            document["planned"] and from_fields(RecordedBinding, document["planned"]),
            document["gpu"] and from_fields(GpuState, document["gpu"]),
            document.get("threads"),
            document.get("evidence"),
        )


@dataclass(frozen=True, slots=True)
class Mismatch:
    """A rank that differs from its plan, overlaps another, or is far from its GPU."""

    kind: str
    host: str
    rank: int
    message: str


@dataclass(frozen=True, slots=True)
class Figure:
    """A further figure that a command gave: the worst rank's."""

    value: float
    unit: str
    higher_is_better: bool


@dataclass(frozen=True, slots=True)
class Provenance:
    directory: str  # where the sweep was started, from which a command's paths lead
    program: str
    sha256: str | None  # of the program's file


@dataclass(frozen=True, slots=True)
class Record:
    """Each repeat is a launch of its own, so repeats are independent and their samples are not."""

    point: Point
    repeat: int  # from 0
    status: Outcome
    started: str = ""  # ISO 8601, UTC
    seconds: float = 0
    error: str | None = None
    log: str | None = None  # the ranks' output, relative to the sweep's folder
    metric: Metric | None = None  # None unless ok
    implementation: str = ""  # a fallback says that it is one
    ranks: tuple[RankRecord, ...] = ()
    mismatches: tuple[Mismatch, ...] = ()
    ceilings: Ceilings | None = None  # the median rank's; in the first repeat of what has flops
    node: str | None = None  # names the first node's description in the sweep's folder
    launch: tuple[str, ...] = ()  # the launcher and its flags
    job: str | None = None  # Slurm's id
    versions: Mapping[str, str] = field(default_factory=dict)
    spack: Mapping[str, str | None] | None = None  # name and lock_hash
    unobserved: tuple[int, ...] = ()  # ranks that ended too soon to be sampled
    further: Mapping[str, Figure] = field(default_factory=dict)
    provenance: Provenance | None = None  # of a command
    run_options: tuple[str, ...] = ()  # what `rankpin run` needs, beyond the placement
    inputs: Mapping[str, str] = field(default_factory=dict)  # a fingerprint for each file

    def figures(self) -> list[float]:
        """The whole job's figure in each timed span. The slowest rank sets the pace."""
        if self.metric is None:
            return []
        rows = [rank.samples for rank in self.ranks if rank.samples]
        if self.metric.work:
            return [len(rows) * self.metric.work / max(span) for span in zip(*rows, strict=False)]
        worst = min if self.metric.higher_is_better else max
        return [worst(span) for span in zip(*rows, strict=False)]

    @property
    def figure(self) -> float:
        """The median of `figures`, for a record that is ok."""
        return statistics.median(self.figures())

    def by_figure(self, name: str) -> Self:
        """As if that further figure were its main one, and the first rank had printed it."""
        if (figure := self.further.get(name)) is None:
            return self
        first, *others = (dataclasses.replace(rank, samples=()) for rank in self.ranks)
        ranks = (dataclasses.replace(first, samples=(figure.value,)), *others)
        metric = Metric(figure.unit, figure.higher_is_better)
        return dataclasses.replace(self, metric=metric, ranks=ranks)

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"point": self.point.to_json()}

    @classmethod
    def from_json(cls, document: Mapping[str, Any], point: Point) -> Self:
        if document["point"]["id"] != point.id:
            raise ValueError("the record of another point")
        return cls(
            point,
            document["repeat"],
            document["status"],
            document["started"],
            document["seconds"],
            document["error"],
            document["log"],
            document["metric"] and from_fields(Metric, document["metric"]),
            document["implementation"],
            tuple(map(RankRecord.from_json, document["ranks"])),
            tuple(from_fields(Mismatch, each) for each in document["mismatches"]),
            document["ceilings"] and from_fields(Ceilings, document["ceilings"]),
            document["node"],
            _shared(tuple, tuple(document["launch"])),
            document["job"],
            _shared(dict, tuple(document["versions"].items())),
            document["spack"],
            tuple(document.get("unobserved", ())),
            {name: from_fields(Figure, each) for name, each in document.get("further", {}).items()},
            from_fields(Provenance, origin) if (origin := document.get("provenance")) else None,
            tuple(document.get("run_options", ())),
            _shared(dict, tuple(document.get("inputs", {}).items())),
        )


def from_fields(cls: Callable[..., _Stored], document: Mapping[str, Any]) -> _Stored:
    """A dataclass of scalars and tuples. Keys that a later version added are passed over."""
    values = map(document.__getitem__, cls.__dataclass_fields__)  # type: ignore[attr-defined]
    built: _Stored = _shared(cls, *[tuple(v) if type(v) is list else v for v in values])
    return built


@functools.lru_cache(maxsize=1024, typed=True)
def _shared(build: Callable[..., Any], *values: Hashable) -> Any:
    """Records repeat most of their parts, and a report saves time and memory by sharing them."""
    return build(*values)
