"""Mistakes in where ranks' CPUs and memory are."""

import collections
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rankpin.common.formatting import numbered
from rankpin.common.grouping import grouped
from rankpin.common.idlist import format_ids
from rankpin.jobs.launchers.exports import colon_list
from rankpin.jobs.launchers.rank_lists import Ids
from rankpin.jobs.lint.bash.sources import Edit
from rankpin.jobs.lint.prediction.ranks import PredictedRank
from rankpin.jobs.lint.prediction.step import JobStep
from rankpin.jobs.lint.rules.rebinding import (
    better_cpus,
    cpus_beside_gpus,
    is_small,
    local_memory,
    rebinding,
)
from rankpin.jobs.lint.rules.resizing import filling_the_node
from rankpin.jobs.lint.rules.verdicts import Faults, Mistake, Unevaluated, Verdict, summary
from rankpin.mapper.locality import gpu_distance, is_far
from rankpin.mapper.node import Core, Node


@dataclass(frozen=True)
class RankBindings:
    """Ranks whose CPUs are all known."""

    node: Node
    ranks: Sequence[PredictedRank]

    @functools.cached_property
    def cores(self) -> list[set[Core]]:
        known = self.node.core_of
        return [{known[cpu] for cpu in rank.cpus or () if cpu in known} for rank in self.ranks]

    def faults(self) -> dict[str, Faults]:
        found = {rule: dict(find(self)) for rule, find in _RULES.items()}
        return {rule: faults for rule, faults in found.items() if faults}

    def moved_to(self, cpus: Sequence[Ids]) -> "RankBindings":
        pairs = zip(self.ranks, cpus, strict=True)
        return RankBindings(self.node, [replace(rank, cpus=new, named=True) for rank, new in pairs])


def check_cpus(step: JobStep, node: Node, ranks: Sequence[PredictedRank]) -> Iterator[Verdict]:
    # Distances mean little while a rank has no GPU, or workers outnumber the GPUs.
    surplus = ranks[0].workers != 1 and len(ranks) > len(step.gpus or ())
    if surplus or any(rank.gpus == () for rank in ranks):
        ranks = [replace(rank, gpus=None) for rank in ranks]
    bindings = RankBindings(node, ranks)
    faults = bindings.faults()
    edits, advice = _correction(step, bindings) if faults else ([], "")
    for rule, found in faults.items():
        message = summary(found) + (_wrapping(step, ranks) if rule == "overlap" else "")
        mistake = Mistake(rule, step.position, message + advice, edits)
        if rule == "split-rank" and not ranks[0].named and not edits:
            yield mistake.unless("that many ranks cannot be placed otherwise")
        elif rule == "overlap" and _are_pooled(bindings):
            yield mistake.unless("they are meant to share a mask, which has room for their threads")
        else:
            yield mistake
    yield from _check_memory(step, node, ranks)
    unchosen = all(rank.gpus in (None, node.gpus) and not rank.gpu_choice for rank in ranks)
    may_use_gpus = step.asks_for_gpus or not step.job.is_described
    if unchosen and may_use_gpus and len(ranks) == len(node.gpus) > 1:
        guess = [replace(rank, gpus=(gpu,)) for rank, gpu in zip(ranks, node.gpus, strict=True)]
        if not step.picks_gpus and (far := dict(_far_gpus(RankBindings(node, guess)))):
            yield Unevaluated(
                step.position,
                "which GPU each rank opens; if the program takes the one of its local rank,"
                f" ranks {format_ids(far)} are far from theirs",
            )


def _correction(step: JobStep, bindings: RankBindings) -> tuple[list[Edit], str]:
    """The first lists that have none of the faults: as edits, or else in words."""
    ranks = bindings.ranks
    if step.job.may_share_nodes and not (ranks[0].named or ranks[0].rebound):
        return [], ""  # no mask is safe there
    if ranks[0].workers != 1:  # a launcher's list has no entry for a worker
        return filling_the_node(step) if is_small(step) and not ranks[0].named else [], ""
    for cpus in _candidates(step, bindings):
        if cpus and all(cpus) and not (moved := bindings.moved_to(cpus)).faults():
            edits = rebinding(step, bindings.node, moved.ranks)
            return edits, "" if edits else f"; these CPUs would do: {colon_list(cpus)}"
    return [], ""


def _candidates(step: JobStep, bindings: RankBindings) -> Iterator[list[Ids] | None]:
    if is_small(step) and not bindings.ranks[0].named:
        yield better_cpus(bindings.node, bindings.ranks, step.cpus_on_node, step.cpus_per_core)
    yield [bindings.node.cpus & (rank.cpus or frozenset()) for rank in bindings.ranks]
    yield better_cpus(bindings.node, bindings.ranks)
    yield cpus_beside_gpus(bindings.node, bindings.ranks)


def _are_pooled(bindings: RankBindings) -> bool:
    """Whether the ranks of each GPU or NUMA domain have one mask, with a core for every thread."""
    node = bindings.node
    pools = grouped(zip(bindings.ranks, bindings.cores, strict=True), lambda each: each[0].cpus)
    taken: set[Core] = set()
    for members in pools.values():
        ranks, cores = [rank for rank, _ in members], members[0][1]
        domains = {core.numa for core in cores}
        is_domain = cores == {core for core in node.cores if core.numa in domains}
        one_gpu = all(rank.gpu_choice and rank.gpu_choice == ranks[0].gpu_choice for rank in ranks)
        fits = sum(rank.threads or 1 for rank in ranks) <= len(cores)
        if cores & taken or not fits or not (is_domain or one_gpu):
            return False
        taken |= cores
    return len(pools) > 1


def _wrapping(step: JobStep, ranks: Sequence[PredictedRank]) -> str:
    entries = len(step.cpu_list[1] or ranks)
    if entries >= len(ranks):
        return ""
    return f": a list of {entries} starts over for {len(ranks)} ranks"


def _unusable(bindings: RankBindings) -> Iterator[tuple[int, str]]:
    for rank in bindings.ranks:
        if rank.cpus is not None and not rank.cpus:
            yield rank.index, "is bound to a NUMA node that has no CPUs for it"
        elif rank.named and (cpus := (rank.cpus or frozenset()) - bindings.node.cpus):
            absent = cpus - bindings.node.core_of.keys()
            why = "which the node does not have" if absent else "which the node reserves"
            yield rank.index, f"is given {numbered('CPU', absent or cpus)}, {why}"


def _overlaps(bindings: RankBindings) -> Iterator[tuple[int, str]]:
    """Sharing a core is no mistake where there are more ranks than cores."""
    if len(bindings.ranks) > len(bindings.node.cores):
        return
    owners: dict[Core, PredictedRank] = {}
    for rank, cores in zip(bindings.ranks, bindings.cores, strict=True):
        ordered = sorted(cores, key=lambda core: core.cpus) if rank.named else []
        if shared := [core for core in ordered if owners.setdefault(core, rank).task != rank.task]:
            owner = owners[shared[0]]
            both = (rank.cpus or frozenset()) & (owner.cpus or frozenset())
            what = (
                numbered("CPU", both) if both else f"the core of {numbered('CPU', shared[0].cpus)}"
            )
            yield rank.index, f"shares {what} with rank {owner.index}"


def _far_gpus(bindings: RankBindings) -> Iterator[tuple[int, str]]:
    """A neighbouring domain will do where the GPU's own is filled by ranks that belong there.

    Any domain will do where more ranks belong there than it has cores.
    """
    node = bindings.node
    distances = [
        {gpu_distance(node, gpu, rank.cpus or ()) for gpu in rank.gpus or ()}
        for rank in bindings.ranks
    ]
    settled = [c for c, found in zip(bindings.cores, distances, strict=True) if "local" in found]
    free = set(node.cores).difference(*settled)
    wanting = collections.Counter(node.domains_of(r.gpus[0].cpus) for r in bindings.ranks if r.gpus)
    for rank, cores, found in zip(bindings.ranks, bindings.cores, distances, strict=True):
        if not rank.gpus:
            continue
        gpu = rank.gpus[0]
        home = node.domains_of(gpu.cpus)
        size, room = (sum(core.numa in home for core in each) for each in (node.cores, free))
        overflows = not room and wanting[home] > size
        if overflows or not is_far(found, local_domain_full=room < min(size, len(cores))):
            continue
        here = format_ids(core.numa for core in cores)
        yield (
            rank.index,
            f"is on {numbered('CPU', rank.cpus or ())} of NUMA node {here},"
            f" but its GPU {gpu.index} is on node {format_ids(home)}",
        )


def _splits(bindings: RankBindings) -> Iterator[tuple[int, str]]:
    """Ranks that share one mask are unbound, not split."""
    packages = {core.package for core in bindings.node.cores}
    if len({rank.cpus for rank in bindings.ranks}) < len(packages):
        return
    for rank, cores in zip(bindings.ranks, bindings.cores, strict=True):
        if len({core.package for core in cores}) > 1:
            yield rank.index, f"has CPUs {format_ids(rank.cpus or ())}, in more than one package"


_RULES = {
    "unusable-cpus": _unusable,
    "overlap": _overlaps,
    "far-gpu": _far_gpus,
    "split-rank": _splits,
}


def _check_memory(step: JobStep, node: Node, ranks: Sequence[PredictedRank]) -> Iterator[Mistake]:
    faults = {}
    for rank in ranks:
        near = {n.index for n in node.numa if n.kind != "none" and n.cpus & (rank.cpus or set())}
        others = {n.index for n in node.numa if not n.cpus}  # chosen on purpose, if at all
        if rank.memory and near and rank.memory.isdisjoint(near | others):
            faults[rank.index] = (
                f"runs on NUMA node {format_ids(node.domains_of(rank.cpus or ()))},"
                f" but takes its memory from node {format_ids(rank.memory)}"
            )
    if faults:
        edits = local_memory(step, node, ranks)
        yield Mistake("far-memory", step.position, summary(faults), edits)
