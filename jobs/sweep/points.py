"""A point: one workload, on one number of nodes and ranks, under one placement."""

import hashlib
import json
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from rankpin.common.errors import RankpinError
from rankpin.jobs.shape import JobShape
from rankpin.mapper.ordering.rank_order import RankOrder
from rankpin.mapper.variables import BLAS_THREADS

Scalar = str | int | float | bool | None


@dataclass(frozen=True)
class Method:
    """How every point is measured. Changing it makes no finished repeat run again."""

    repeats: int = 3
    samples: int = 5  # in each repeat
    sample_time: float = 0.05  # seconds
    timeout: float = 600  # seconds, for one repeat of one point


class OrderFile(NamedTuple):
    """A rank order, which is too long to store in every record."""

    path: str
    digest: str

    def load(self) -> RankOrder:
        order = RankOrder.load(Path(self.path))
        if order.digest != self.digest:
            raise RankpinError(f"{self.path} has changed since the sweep read it; run that again")
        return order


@dataclass(frozen=True)
class Placement:
    name: str
    arguments: tuple[str, ...] | None  # of `rankpin exec`; None leaves the ranks unbound
    rank_order: OrderFile | None = None


@dataclass(frozen=True)
class RunConfig:
    """How ranks are started. Points with one config can share a launch."""

    nodes: int
    ranks_per_node: int
    threads: int | None  # None leaves it to the planner
    env: tuple[tuple[str, str], ...]
    placement: Placement

    @property
    def ranks(self) -> int:
        return self.nodes * self.ranks_per_node

    def shape(self) -> JobShape:
        if not (file := self.placement.rank_order):
            return JobShape(self.nodes, self.ranks)
        return JobShape.ordered(file.load(), self.nodes, self.ranks, self.ranks_per_node)

    @property
    def variables(self) -> dict[str, str]:
        """The `threads` axis wins over the caller's variables, and the `env` axis over both."""
        names = ("OMP_NUM_THREADS", *BLAS_THREADS) if self.threads else ()
        return dict.fromkeys(names, str(self.threads)) | dict(self.env)

    @property
    def stated_threads(self) -> int | None:
        """Each rank's, by either of those axes."""
        stated = dict(self.env).get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        return int(stated) if stated.isdecimal() and len(stated) < 9 else self.threads

    @property
    def planner_arguments(self) -> tuple[str, ...] | None:
        """What `rankpin run` or `rankpin exec` needs to bind ranks this way; None if unbound."""
        if self.placement.arguments is None or self.threads is None:
            return self.placement.arguments
        return ("--threads-per-rank", str(self.threads), *self.placement.arguments)

    def to_json(self) -> dict[str, Any]:
        order = self.placement.rank_order
        return {
            "nodes": self.nodes,
            "ranks_per_node": self.ranks_per_node,
            "threads": self.threads,
            "env": dict(self.env),
            "placement": self.placement.name,
            "placement_arguments": self.placement.arguments,
            # Absent where there is none, so that points keep the ids of earlier releases.
            **({"rank_order": order._asdict()} if order else {}),
        }

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        arguments = document["placement_arguments"]
        order = OrderFile(**document["rank_order"]) if "rank_order" in document else None
        placement = Placement(
            document["placement"], None if arguments is None else (*arguments,), order
        )
        env = tuple(document["env"].items())
        return cls(
            document["nodes"], document["ranks_per_node"], document["threads"], env, placement
        )

    @cached_property
    def canonical(self) -> str:
        return json.dumps(self.to_json(), sort_keys=True)


@dataclass(frozen=True)
class Workload:
    kind: str
    options: tuple[tuple[str, Scalar], ...]

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, **dict(self.options)}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        return cls(document["kind"], tuple(item for item in document.items() if item[0] != "kind"))

    @cached_property
    def canonical(self) -> str:
        return ascii((self.kind, *sorted(self.options)))  # a third of JSON's cost

    @property
    def is_command(self) -> bool:
        return self.kind == "command"

    @cached_property
    def tuned(self) -> list[str]:
        """The parameters that belong to the configuration, and not to the problem."""
        return str(dict(self.options).get("run.tuned", "")).split()


@dataclass(frozen=True, slots=True)
class Point:
    id: str  # a hash of the rest, so an edit to the sweep file leaves other points' records valid
    config: RunConfig
    workload: Workload

    @classmethod
    def of(cls, config: RunConfig, workload: Workload) -> Self:
        digest = hashlib.sha256((config.canonical + workload.canonical).encode())
        return cls(digest.hexdigest()[:16], config, workload)

    @property
    def problem(self) -> tuple[Hashable, int]:
        """Equal for points that do the same work on the same number of nodes."""
        workload = self.workload
        options = frozenset(item for item in workload.options if item[0] not in workload.tuned)
        return (workload.kind, options), self.config.nodes

    @property
    def parameters(self) -> dict[str, Scalar]:
        """Every axis, flat. Variables are named `env.NAME`."""
        config = self.config
        return {
            **self.workload.to_json(),
            "nodes": config.nodes,
            "ranks_per_node": config.ranks_per_node,
            "threads": config.threads,
            **{f"env.{name}": value for name, value in config.env},
            "placement": config.placement.name,
        }

    def to_json(self) -> dict[str, Any]:
        return {"id": self.id, **self.config.to_json(), "workload": self.workload.to_json()}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        workload = Workload.from_json(document["workload"])
        return cls(document["id"], RunConfig.from_json(document), workload)
