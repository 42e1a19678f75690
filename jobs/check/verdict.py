"""The judgement on a job's ranks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from rankpin.common import formats
from rankpin.common.errors import RankpinError
from rankpin.common.formats import Json
from rankpin.common.grouping import flat
from rankpin.jobs.check import waste
from rankpin.jobs.check.node_report import NodeReport, merged
from rankpin.mapper.binding.assignment import Assignment
from rankpin.mapper.binding.observe import Observation
from rankpin.mapper.binding.verify import RankFinding, findings
from rankpin.mapper.placement import Memory, Plan


@dataclass(frozen=True)
class Verdict:
    ranks: tuple[Observation, ...]
    findings: tuple[RankFinding, ...]
    advice: tuple[RankFinding, ...] = ()  # what may be intended
    unheard: int = 0  # ranks that should have reported and did not
    self_reported: bool = False  # check was the ranks' program, so there was nothing to time

    @property
    def ok(self) -> bool:
        return not self.findings and not self.unheard

    def to_json(self) -> Json:
        return {
            "format": formats.OUTPUT.version,
            "ok": self.ok,
            "findings": list(map(_finding_to_json, self.findings)),
            "advice": list(map(_finding_to_json, self.advice)),
            "unheard": self.unheard,
            "ranks": [seen.to_json() for seen in self.ranks],
        }


def judge(reports: Iterable[NodeReport], expected: int = 0, plan: Plan | None = None) -> Verdict:
    """With `plan`, every node was to follow it, however its ranks were bound."""
    nodes = merged(reports)
    if plan:
        nodes = [replace(n, ranks=tuple(_held_to(plan, seen) for seen in n.ranks)) for n in nodes]
    found, advice = [], []
    for node in nodes:
        own = [*findings(node.ranks), *waste.mistakes(node), *flat(map(_gaps, node.ranks))]
        found += own
        advice += [*waste.advice(node, own), *flat(map(_unseen_gpus, node.ranks))]
    ranks = sorted(flat(node.ranks for node in nodes), key=lambda seen: (seen.rank, seen.host))
    return Verdict(tuple(ranks), _by_rank(found), _by_rank(advice), max(0, expected - len(ranks)))


def _by_rank(found: Sequence[RankFinding]) -> tuple[RankFinding, ...]:
    return tuple(sorted(found, key=lambda finding: (finding.rank is None, finding.rank)))


def _gaps(seen: Observation) -> Iterator[RankFinding]:
    if not seen.observed:
        message = "was not seen running: it ended, or moved its threads, between any two samples"
        fix = "check a run that lasts a second or more"
        yield RankFinding.of(seen, "unobserved", message, fix)
    if seen.lone_world:
        yield RankFinding.of(seen, "world", seen.lone_world)


def _unseen_gpus(seen: Observation) -> Iterator[RankFinding]:
    if seen.observed and seen.gpu_source == "unknown" and seen.planned and seen.planned.rank.gpus:
        message = "has variables that cannot be read and no GPU open, so its GPUs were not checked"
        fix = "check again once it has opened its GPU"
        yield RankFinding.of(seen, "unobserved", message, fix)


def _held_to(plan: Plan, seen: Observation) -> Observation:
    if seen.local_ranks != len(plan.ranks):
        raise RankpinError(
            f"the plan is for {len(plan.ranks)} ranks on a node, but {seen.host} runs"
            f" {seen.local_ranks}; save one with `rankpin plan -n {seen.local_ranks} --json`"
        )
    rank = plan.ranks[seen.local_rank]
    if rank.memory.policy == "preferred" and seen.policy == "default":
        # Most launchers cannot prefer a node, so the pages alone are judged.
        rank = replace(rank, memory=Memory("first-touch", rank.memory.nodes))
    return replace(seen, planned=Assignment(rank, seen.launcher, seen.local_ranks))


def _finding_to_json(finding: RankFinding) -> Json:
    return {
        "kind": finding.kind,
        "host": finding.host,
        "rank": finding.rank,
        "pid": finding.pid,
        "message": "; ".join(filter(None, [finding.message, finding.fix])),
        "loss": finding.loss and round(finding.loss, 3),
    }
