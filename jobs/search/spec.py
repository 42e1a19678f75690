"""What a search was asked for, and the candidates that this makes on a given node."""

import itertools
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from rankpin.common.errors import RankpinError
from rankpin.common.formatting import counted, listed
from rankpin.jobs.search.layouts import LayoutSpace, NodeLayout
from rankpin.jobs.search.race import Limits
from rankpin.jobs.slurm.batch import Job
from rankpin.jobs.sweep.points import Placement, Point, RunConfig, Scalar, Workload
from rankpin.jobs.sweep.user_command import UserCommand, input_links, names_threads
from rankpin.mapper.binding.program import links_openmp
from rankpin.mapper.binding.thread_flags import own_threads, words_of
from rankpin.mapper.node import Node
from rankpin.mapper.request import Request

MAX_CANDIDATES = 5000

_Choice = tuple[tuple[str, Any], ...]  # a value for each axis


@dataclass(frozen=True)
class Candidates:
    points: Sequence[Point]
    baselines: Sequence[Point]  # among them: the default plan, then unbound ranks
    notes: Sequence[str]


@dataclass(frozen=True)
class SearchSpec:
    name: str
    options: Mapping[str, Sequence[Scalar]]  # of the workload; those with several values are tuned
    env: Mapping[str, Sequence[str]]
    nodes: int
    rank_counts: Sequence[int]  # for each node; empty to derive them from it
    request: Request
    limits: Limits
    timeout: float
    job: Job

    def candidates(self, node: Node, has_mps: bool) -> Candidates:
        varied = math.prod(map(len, (*self.options.values(), *self.env.values())))
        self._require_few(varied)
        points: list[Point] = []
        baselines: list[Point] = []
        known: dict[LayoutSpace, list[NodeLayout]] = {}  # most varied values change none
        for options, env in itertools.product(_product(self.options), _product(self.env)):
            workload = Workload("command", options)
            space = self._space(node, has_mps, workload, env)
            if not baselines:
                baselines = [self._point(layout, workload, env) for layout in space.baselines()]
            if space not in known:
                known[space] = space.layouts()
            points += [self._point(layout, workload, env) for layout in known[space]]
            self._require_few(len(points))
        points = list(dict.fromkeys([*baselines, *points]))
        lost = self._asked_but_absent(points)
        notes = [f"left out {listed(lost)}, which would not fit"] if lost else []
        return Candidates(points, baselines, notes)

    def includes(self, workload: Workload) -> bool:
        return all(value in self.options.get(name, ()) for name, value in workload.options)

    def require_inputs(self) -> None:
        """Those that are the same for every candidate, before a job waits in the queue."""
        first = [(name, values[0]) for name, values in self.options.items()]
        plain = [item for item in first if not (item[0].startswith("input.") and "{" in str(item))]
        config = RunConfig(self.nodes, 1, 1, (), Placement("auto", ()))
        input_links(UserCommand.of(Point.of(config, Workload("command", (*plain,)))), os.getcwd())

    def to_json(self) -> dict[str, Any]:
        limits = {name: value for name, value in asdict(self.limits).items() if value < math.inf}
        return asdict(self) | {"request": self.request.to_options(), "limits": limits}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        parts = {
            "request": Request.from_options(document["request"]),
            "limits": Limits(**{"cutoff": math.inf, **document["limits"]}),
            "job": Job(**document["job"]),
        }
        return cls(**{**document, **parts})

    def _asked_but_absent(self, points: Sequence[Point]) -> list[str]:
        counts = sorted(set(self.rank_counts) - {point.config.ranks_per_node for point in points})
        tried = {item for point in points for item in (*point.config.env, *point.workload.options)}
        varied = [*self.options.items(), *self.env.items()]
        values = [f"{name}={v}" for name, each in varied for v in each if (name, v) not in tried]
        return [f"{counted(count, 'rank')} a node" for count in counts] + values

    def _space(self, node: Node, has_mps: bool, workload: Workload, env: _Choice) -> LayoutSpace:
        """A thread count that a variable or the command itself states is not searched."""
        config = RunConfig(self.nodes, 1, None, env, Placement("auto", ()))
        words = UserCommand.of(Point.of(config, workload), threads=1).words
        own, named = own_threads(words_of(words)), names_threads(workload)
        stated = own.count if own and own.count and not named else config.stated_threads
        fixed = replace(self.request, threads_per_rank=stated) if stated else self.request
        pinned = not own and links_openmp(words[0])
        return LayoutSpace(node, fixed, pinned, has_mps, tuple(self.rank_counts), named)

    def _point(self, layout: NodeLayout, workload: Workload, env: _Choice) -> Point:
        config = RunConfig(self.nodes, layout.ranks, layout.threads, env, layout.placement)
        return Point.of(config, workload)

    def _require_few(self, count: int) -> None:
        if count > MAX_CANDIDATES:
            raise RankpinError(
                f"this search has over {MAX_CANDIDATES:,} candidates, which is the limit;"
                " vary fewer values, or restrict the counts with --ranks-per-node"
            )


def _product(axes: Mapping[str, Sequence[Any]]) -> list[_Choice]:
    """The first has the first value of every axis."""
    return list(itertools.product(*([(name, v) for v in values] for name, values in axes.items())))
