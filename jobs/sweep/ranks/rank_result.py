"""What one rank measured and saw, and the record that all ranks' accounts add up to."""

import dataclasses
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from rankpin.jobs.sweep.points import Point
from rankpin.jobs.sweep.records import Binding, Gpu, Mismatch, Rank, Record, from_fields
from rankpin.kernels.workloads.metric import Ceilings, Metric
from rankpin.mapper.binding.observe import Observation
from rankpin.mapper.binding.verify import findings
from rankpin.mapper.node import Node


@dataclass(frozen=True)
class Account:
    seen: Observation
    metric: Metric
    implementation: str
    samples: Sequence[float]
    gpu: Gpu | None = None
    ceilings: Ceilings | None = None
    node: Node | None = None
    versions: Mapping[str, str] = field(default_factory=dict)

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
            document["gpu"] and Gpu.from_json(document["gpu"]),
            document["ceilings"] and from_fields(Ceilings, document["ceilings"]),
            document["node"] and Node.from_json(document["node"]),
            document["versions"],
        )


def record_of(point: Point, repeat: int, accounts: Sequence[Account]) -> Record:
    # Unbound ranks overlap by design, and have no plan to differ from.
    bound = [account.seen for account in accounts if account.seen.planned]
    return Record(
        point,
        repeat,
        "ok",
        metric=accounts[0].metric,
        implementation="; ".join(dict.fromkeys(account.implementation for account in accounts)),
        ranks=tuple(map(_rank, accounts)),
        mismatches=tuple(Mismatch(f.kind, f.host, f.rank, f.message) for f in findings(bound)),
        ceilings=_median([account.ceilings for account in accounts if account.ceilings]),
        versions=accounts[0].versions,
    )


def _rank(account: Account) -> Rank:
    seen, planned = account.seen, None
    gpus = tuple(gpu.pci for gpu in seen.gpus)
    observed = Binding(seen.cpus, len(seen.threads), seen.policy, seen.nodes, gpus, seen.pages_kib)
    if seen.planned:
        plan = seen.planned.rank
        gpus = tuple(gpu.pci for gpu in plan.gpus)
        planned = Binding(plan.cpus, plan.threads, plan.memory.policy, plan.memory.nodes, gpus)
    samples = tuple(account.samples)
    return Rank(seen.rank, seen.host, seen.local_rank, samples, observed, planned, account.gpu)


def _median(ceilings: Sequence[Ceilings]) -> Ceilings | None:
    if not ceilings:
        return None
    columns = zip(*map(dataclasses.astuple, ceilings), strict=True)
    return Ceilings(*(column[0] and statistics.median(column) for column in columns))
