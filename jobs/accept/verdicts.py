"""From results to a verdict on each node. Nothing here runs a test."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from rankpin.common.errors import RankpinError
from rankpin.common.formatting import counted, listed, printable, quantity, shortened
from rankpin.common.hostlist import format_hosts
from rankpin.jobs.accept import health, links, parts
from rankpin.jobs.accept.limits import (
    JudgedRate,
    RateLimits,
    Rates,
    Requirement,
    expected_rates,
)
from rankpin.jobs.accept.reasons import Reason
from rankpin.jobs.accept.results import AcceptFolder, NodeResult, PairResult, Rate
from rankpin.jobs.accept.settings import RETESTS, AcceptSettings
from rankpin.jobs.accept.suite import UNITS
from rankpin.mapper import load_node
from rankpin.mapper.node import Node


@dataclass(frozen=True)
class Criteria:
    """The settings, with what they name read and checked."""

    settings: AcceptSettings
    requirements: Sequence[Requirement] = ()
    baseline: Rates | None = None
    described: Node | None = None

    @classmethod
    def of(cls, settings: AcceptSettings) -> Self:
        requirements = [Requirement.parse(text) for text in settings.requirements]
        baseline = _earlier_figures(Path(settings.baseline)) if settings.baseline else None
        named = settings.site or settings.topology
        described = load_node(settings.topology, site=settings.site) if named else None
        return cls(settings, requirements, baseline, described)

    @property
    def gpus(self) -> int | None:
        if self.settings.gpus_per_node is None and self.described and self.described.gpus:
            return len(self.described.gpus)
        return self.settings.gpus_per_node

    def limits(self, figures: Rates) -> RateLimits:
        return RateLimits(figures, self.requirements, self.baseline, self.settings.tolerance)

    def least_link_rate(self, pairs: Sequence[PairResult]) -> float:
        figures = _link_figures(pairs)
        limits = self.limits(figures)
        found = (limits.judge(host, own[0]).limit for host, own in figures.items())
        return min((limit.least for limit in found if limit), default=0)


@dataclass(frozen=True)
class NodeVerdict:
    result: NodeResult
    remarks: Sequence[Reason]
    figures: Sequence[JudgedRate]

    @property
    def host(self) -> str:
        return self.result.host

    @property
    def verdict(self) -> Literal["pass", "fail", "untested"]:
        kinds = {reason.kind for reason in self.remarks}
        if "fail" in kinds:
            return "fail"
        return "untested" if "untested" in kinds else "pass"

    @property
    def reasons(self) -> list[str]:
        return self._texts("fail") + self._texts("untested")

    @property
    def notes(self) -> list[str]:
        return self._texts("note")

    def _texts(self, kind: str) -> list[str]:
        return [printable(reason.text) for reason in self.remarks if reason.kind == kind]


@dataclass(frozen=True)
class Acceptance:
    settings: AcceptSettings
    nodes: Sequence[NodeVerdict]
    pairs: Sequence[PairResult]
    notes: Sequence[str]

    @property
    def rejected(self) -> list[NodeVerdict]:
        return [node for node in self.nodes if node.verdict != "pass"]

    @property
    def suspects(self) -> set[tuple[str, str]]:
        """Each host and test that deserves more repeats, on nodes whose tests all ran."""
        most_runs = self.settings.method.repeats + RETESTS
        return {
            (node.host, each.figure.test)
            for node in self.nodes
            if not (node.result.error or node.result.failures)
            for each in node.figures
            if each.is_suspect
            and each.figure.test not in ("burn", "link")
            and len(each.figure.values) < most_runs
        }

    @property
    def headline(self) -> str:
        counts = Counter(node.verdict for node in self.nodes)
        if len(self.nodes) == 1:
            return f"{self.nodes[0].host}: {self.nodes[0].verdict}"
        shares = (
            f"{counts[name]:,} {name}" for name in ("pass", "fail", "untested") if counts[name]
        )
        return f"{counted(len(self.nodes), 'node')}: {', '.join(shares)}"

    @property
    def exclude(self) -> str:
        return format_hosts(node.host for node in self.rejected)

    @property
    def drain_commands(self) -> list[str]:
        """Not for untested nodes: nothing is known against them, and some have a reason already."""
        return [
            f"scontrol update nodename={node.host} state=drain reason="
            + shlex.quote(shortened(f"rankpin accept: {node.reasons[0]}", 160))
            for node in self.nodes
            if node.verdict == "fail"
        ]


def linkable(results: Sequence[NodeResult]) -> list[str]:
    """The nodes that a pair test may be sent to."""
    hung = {each.host for each in results if any(f.status == "timeout" for f in each.failures)}
    return [each.host for each in results if not each.error and each.host not in hung]


def judge(
    criteria: Criteria, results: Sequence[NodeResult], pairs: Sequence[PairResult]
) -> Acceptance:
    settings = criteria.settings
    linked = linkable(results) if settings.links != "none" else []
    pairs = among(linked, pairs)
    figures = _with_links(results, pairs)
    limits = criteria.limits(figures)
    own_parts = {each.host: parts.parts_of(each.before) for each in results if each.before}
    usual, checksums = parts.usual_parts(own_parts.values()), health.usual_checksums(results)
    described = parts.described_parts(criteria.described) if criteria.described else {}
    of_links: dict[str, list[Reason]] = {}
    if len(linked) > 1:
        for host, reason in links.link_reasons(linked, pairs, criteria.least_link_rate(pairs)):
            of_links.setdefault(host, []).append(reason)

    nodes = []
    for result in results:
        judged = [limits.judge(result.host, each) for each in figures[result.host]]
        remarks = [
            *_own_reasons(result, criteria, checksums),
            *parts.parts_reasons(own_parts.get(result.host, {}), usual, "other nodes have"),
            *parts.parts_reasons(own_parts.get(result.host, {}), described, "the description has"),
            *_speed_reasons(judged, () if result.error else criteria.requirements),
            *of_links.get(result.host, ()),
        ]
        # A test that failed cannot be waived, since the rest of it never ran.
        failures = list(map(health.failure_reason, result.failures))
        remarks = [_waived(each, settings) for each in remarks]
        nodes.append(NodeVerdict(result, failures + remarks, judged))
    return Acceptance(settings, nodes, pairs, list(_notes(criteria, nodes, limits, len(linked))))


def among(hosts: Sequence[str], pairs: Sequence[PairResult]) -> list[PairResult]:
    wanted = set(hosts)
    return [result for result in pairs if wanted.issuperset(result.pair.hosts)]


def _own_reasons(
    result: NodeResult, criteria: Criteria, checksums: Mapping[str, str | None]
) -> Iterator[Reason]:
    if result.error:
        yield Reason("untested", result.error)
    if result.before:
        yield from health.gpu_count_reasons(result.before, criteria.gpus)
        if criteria.gpus != 0:
            yield from health.gpu_reasons(result, checksums)
            yield from parts.uneven_nvlinks(result.before)
        elif not (result.error or any(figure.test == "gemm" for figure in result.figures)):
            yield Reason("untested", "its cores were not tested; --retry does that")
    yield from (Reason("note", note) for note in result.notes)


def _waived(reason: Reason, settings: AcceptSettings) -> Reason:
    if reason.kind == "fail" and any(w.lower() in reason.text.lower() for w in settings.waivers):
        return Reason("note", f"waived: {reason.text}")
    return reason


def _speed_reasons(
    figures: Sequence[JudgedRate], requirements: Sequence[Requirement]
) -> Iterator[Reason]:
    for each in figures:
        if each.limit and each.is_slow:
            test, part = each.figure.test, each.figure.part
            value, least = (quantity(rate, UNITS[test]) for rate in (each.value, each.limit.least))
            text = f"{value} is below the limit of {least}, which is {each.limit.basis}"
            yield Reason("fail", f"{test}, {part}: {text}" if part else f"{test}: {text}")
    for requirement in requirements:
        if all(each.figure.test != requirement.test for each in figures):
            yield Reason("untested", f"{requirement.test} is required, but was not measured")


def _notes(
    criteria: Criteria, nodes: Sequence[NodeVerdict], limits: RateLimits, linked: int
) -> Iterator[str]:
    """On what the verdicts could not rest."""
    judged = list({(j.figure.test, j.figure.group): j for n in nodes for j in n.figures}.values())
    models = {
        gpu.model
        for n in nodes
        if n.result.burns and n.result.before
        for gpu in n.result.before.gpus
    }
    for model in sorted(models - expected_rates().keys()):
        yield f"No rates are known for the {printable(model)}, so it has only the fleet to go by."
    if free := dict.fromkeys(each.figure.test for each in judged if not each.limit):
        yield f"Measured, but with no fleet or limit to judge by: {listed([*free], 9)}."
    new = dict.fromkeys(each.figure.test for each in judged if not limits.has_earlier(each.figure))
    if criteria.baseline is not None and new:
        yield f"The baseline has no figure from like hardware for {listed([*new], 9)}."
    if len(nodes) > 1 and linked < 2:
        yield "Links were not tested."


def _link_figures(pairs: Sequence[PairResult]) -> dict[str, list[Rate]]:
    rates = links.best_rates(pairs).items()
    return {host: [Rate("link", "", "", "between nodes", [rate])] for host, rate in rates}


def _with_links(results: Sequence[NodeResult], pairs: Sequence[PairResult]) -> Rates:
    of_links = _link_figures(pairs)
    return {each.host: [*each.figures, *of_links.get(each.host, ())] for each in results}


def _earlier_figures(path: Path) -> Rates:
    folder = AcceptFolder(path)
    if (settings := folder.read_settings()) is None:
        raise RankpinError(f"{path} holds no results; give the --out folder of `rankpin accept`")
    return _with_links(list(map(folder.read_node, settings.hosts)), folder.read_pairs())
