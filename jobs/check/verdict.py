"""What is reported of each rank, and the judgement on all of them."""

import dataclasses
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from rankpin.common import formats
from rankpin.common.errors import RankpinError
from rankpin.common.formats import Json
from rankpin.mapper.binding.assignment import Assignment
from rankpin.mapper.binding.observe import Observation
from rankpin.mapper.binding.verify import RankFinding, findings
from rankpin.mapper.placement import Memory, Plan


@dataclass(frozen=True)
class RankReport:
    seen: Observation
    lone_world: str | None = None  # why the rank is not in one MPI world with the others

    def encode(self) -> str:
        fields = {"seen": self.seen.to_json(), "lone_world": self.lone_world}
        return json.dumps(formats.RANK_REPORT.stamp(fields), separators=(",", ":"))

    @classmethod
    def decode(cls, text: str) -> Self:
        document = json.loads(text)
        with formats.RANK_REPORT.reading(document):
            return cls(Observation.from_json(document["seen"]), document["lone_world"])


@dataclass(frozen=True)
class Verdict:
    ranks: tuple[Observation, ...]
    findings: tuple[RankFinding, ...]
    unheard: int = 0  # ranks that should have reported and did not

    @property
    def ok(self) -> bool:
        return not self.findings and not self.unheard

    def against(self, plan: Plan) -> Self:
        """The verdict where every node was to follow `plan`, however its ranks were bound."""
        ranks = tuple(replace(seen, planned=_part_of(plan, seen)) for seen in self.ranks)
        worlds = [finding for finding in self.findings if finding.kind == "world"]
        return replace(self, ranks=ranks, findings=(*findings(ranks), *worlds))

    def to_json(self) -> Json:
        return {
            "format": formats.OUTPUT.version,
            "ok": self.ok,
            "findings": [dataclasses.asdict(finding) for finding in self.findings],
            "unheard": self.unheard,
            "ranks": [seen.to_json() for seen in self.ranks],
        }


def judge(reports: Iterable[RankReport], expected: int = 0) -> Verdict:
    ordered = sorted(reports, key=lambda report: (report.seen.rank, report.seen.host))
    ranks = tuple(report.seen for report in ordered)
    worlds = [
        RankFinding("world", report.seen.host, report.seen.rank, report.lone_world)
        for report in ordered
        if report.lone_world
    ]
    return Verdict(ranks, (*findings(ranks), *worlds), max(0, expected - len(ranks)))


def _part_of(plan: Plan, seen: Observation) -> Assignment:
    if seen.local_ranks != len(plan.ranks):
        raise RankpinError(
            f"the plan is for {len(plan.ranks)} ranks on a node, but {seen.host} runs"
            f" {seen.local_ranks}; save one with `rankpin plan -n {seen.local_ranks} --json`"
        )
    rank = plan.ranks[seen.local_rank]
    if rank.memory.policy == "preferred" and seen.policy == "default":
        # Most launchers cannot prefer a node, so the pages alone are judged.
        rank = replace(rank, memory=Memory("first-touch", rank.memory.nodes))
    return Assignment(rank, seen.launcher, seen.local_ranks)
