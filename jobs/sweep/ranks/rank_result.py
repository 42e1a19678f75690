"""What one rank measured and saw, and the record that all ranks' results add up to."""

import dataclasses
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from rankpin.jobs.sweep.points import Point
from rankpin.jobs.sweep.records import (
    GpuState,
    Mismatch,
    RankRecord,
    Record,
    RecordedBinding,
    from_fields,
)
from rankpin.kernels.workloads.metric import Ceilings, Metric
from rankpin.mapper.binding.observe import Observation
from rankpin.mapper.binding.verify import findings
from rankpin.mapper.node import Node


@dataclass(frozen=True)
class RankResult:
    seen: Observation
    metric: Metric
    implementation: str
    samples: Sequence[float]
    gpu: GpuState | None = None
    ceilings: Ceilings | None = None
    node: Node | None = None
    versions: Mapping[str, str] = field(default_factory=dict)
    threads: int | None = None
    matches: Mapping[str, str] = field(default_factory=dict)  # in a command's output; see Scanner
    evidence: Mapping[str, Any] | None = None

    def to_json(self) -> dict[str, Any]:
        plain = dataclasses.asdict(dataclasses.replace(self, node=None))
        return plain | {"seen": self.seen.to_json(), "node": self.node and self.node.to_json()}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        return cls(
            Observation.from_json(document["seen"]),
            from_fields(Metric, document["metric"]),
            document["implementation"],
            document["samples"],
            document["gpu"] and from_fields(GpuState, document["gpu"]),
            document["ceilings"] and from_fields(Ceilings, document["ceilings"]),
            document["node"] and Node.from_json(document["node"]),
            document["versions"],
            document["threads"],
            document["matches"],
            document["evidence"],
        )


def record_of(point: Point, repeat: int, results: Sequence[RankResult]) -> Record:
    # Unbound ranks overlap by design, and have no plan to differ from.
    bound = [result.seen for result in results if result.seen.planned and result.seen.observed]
    return Record(
        point,
        repeat,
        "ok",
        metric=results[0].metric,
        implementation="; ".join(dict.fromkeys(result.implementation for result in results)),
        ranks=tuple(map(_rank, results)),
        mismatches=tuple(
            Mismatch(f.kind, f.host or "", f.rank or 0, f.message) for f in findings(bound)
        ),
        unobserved=tuple(result.seen.rank for result in results if not result.seen.observed),
        ceilings=_median([result.ceilings for result in results if result.ceilings]),
        versions=results[0].versions,
    )


def _rank(result: RankResult) -> RankRecord:
    seen, planned = result.seen, None
    gpus = tuple(gpu.pci for gpu in seen.gpus)
    observed = RecordedBinding(
        seen.cpus, len(seen.threads), seen.policy, seen.nodes, gpus, seen.pages_kib
    )
    if seen.planned:
        plan = seen.planned.rank
        gpus = tuple(gpu.pci for gpu in plan.gpus)
        planned = RecordedBinding(
            plan.cpus, plan.threads, plan.memory.policy, plan.memory.nodes, gpus
        )
    samples = tuple(result.samples)
    return RankRecord(
        seen.rank,
        seen.host,
        seen.local_rank,
        samples,
        observed,
        planned,
        result.gpu,
        result.threads,
        result.evidence,
    )


def _median(ceilings: Sequence[Ceilings]) -> Ceilings | None:
    if not ceilings:
        return None
    columns = zip(*map(dataclasses.astuple, ceilings), strict=True)
    return Ceilings(*(column[0] and statistics.median(column) for column in columns))
