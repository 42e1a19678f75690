"""CPUs and memory that put a launch right, with as little changed as the planner allows."""

import functools
import os
from collections.abc import Sequence
from dataclasses import replace

from rankpin.common.errors import RankpinError
from rankpin.common.idlist import format_ids
from rankpin.jobs.launchers.rank_lists import Ids
from rankpin.jobs.lint.bash.sources import Edit
from rankpin.jobs.lint.prediction.ranks import MEMORY_OPTIONS, PredictedRank
from rankpin.jobs.lint.prediction.step import JobStep
from rankpin.jobs.lint.prediction.wrappers import BINDERS
from rankpin.jobs.lint.rules.per_rank import for_each_rank
from rankpin.jobs.lint.rules.resizing import filling_the_node
from rankpin.mapper.node import Node
from rankpin.mapper.placement import Rank
from rankpin.mapper.planner.planning import plan
from rankpin.mapper.request import Request

_CPU_OPTIONS = ("physcpubind", "cpunodebind", "cpu-list", "mask")  # of numactl, then of taskset


def better_cpus(
    node: Node, ranks: Sequence[PredictedRank], cpus: int = 0, threads_per_core: int = 1
) -> list[Ids] | None:
    """Each rank keeps its GPUs and, where they fit, its cores' number and hardware threads.

    With `cpus`, each gets that many instead, or as many as its share of the node has.
    """
    ranks = [replace(rank, gpus=None) if rank.gpus == node.gpus else rank for rank in ranks]
    gpus = sorted({gpu.index for rank in ranks for gpu in rank.gpus or ()})
    request = (
        Request(len(ranks), gpus=tuple(gpus)) if gpus else Request(len(ranks), gpus_per_rank=0)
    )
    try:
        free = list(plan(node, request).ranks)
    except RankpinError:
        return None
    better = []
    for rank in ranks:
        place = max(free, key=functools.partial(_fit, rank))
        free.remove(place)
        better.append(_trimmed(node, place, rank, cpus, threads_per_core))
    return better


def cpus_beside_gpus(node: Node, ranks: Sequence[PredictedRank]) -> list[Ids]:
    """As many cores as each rank had, while its GPU's domain lasts; a plan would spread them."""
    free, better = list(node.cores), []
    for rank in ranks:
        home = node.domains_of(cpu for gpu in rank.gpus or () for cpu in gpu.cpus)
        had = {node.core_of.get(cpu, cpu) for cpu in rank.cpus or ()}
        cores = [core for core in free if core.numa in home][: len(had)]
        free = [core for core in free if core not in cores]
        better.append(frozenset(core.cpus[0] for core in cores))
    return better


def is_small(step: JobStep) -> bool:
    """Whether srun takes only a part of the node, so that masks could not name the rest."""
    return step.is_srun and bool(step.allocation and not step.allocation.is_whole_node)


def rebinding(step: JobStep, node: Node, ranks: Sequence[PredictedRank]) -> list[Edit]:
    """Edits that move `ranks` to their CPUs, wherever the script sets those."""
    if not any(rank.rebound for rank in ranks):
        flag = step.dialect.cpu_flag([rank.cpus or () for rank in ranks], step.cpu_list[0])
        edits = step.with_flag(step.dialect.cpu_option, flag) if flag else []
        return edits + filling_the_node(step) if edits and is_small(step) else edits
    if _binds_inline(step):
        binder = ranks[0].program.binder
        return [Edit(binder, "rankpin exec --")] if binder else []
    places, values = [], []
    for rank in ranks:
        setting, cpus = rank.program.latest(_CPU_OPTIONS), rank.cpus or frozenset()
        if not (setting and setting.span):
            return []
        places.append((setting.span, _cpu_option(step, rank, setting.name)))
        values.append(format_ids(node.domains_of(cpus) if setting.name == "cpunodebind" else cpus))
    moved = for_each_rank(places, values, step.local_rank)
    return [*moved, *_numactl_memory(step, node, ranks)]


def local_memory(step: JobStep, node: Node, ranks: Sequence[PredictedRank]) -> list[Edit]:
    """Edits that give each rank the memory of its own domains."""
    if any(rank.program.latest(MEMORY_OPTIONS) for rank in ranks):
        return _numactl_memory(step, node, ranks)
    domains = [node.domains_of(rank.cpus or ()) for rank in ranks]
    flag = step.dialect.memory_flag(domains, preferred="prefer" in step.value("mem-bind"))
    return step.with_flag("mem-bind", flag) if flag else []


def _binds_inline(step: JobStep) -> bool:
    """On the launch line itself, numactl or taskset gives every rank the same arguments."""
    return any(os.path.basename(argument.text) in BINDERS for argument in step.program)


def _cpu_option(step: JobStep, rank: PredictedRank, name: str) -> str:
    """Without --all, numactl refuses CPUs outside those that the launcher bound the rank to."""
    if name in ("cpu-list", "mask"):
        return "-c "
    unbound = "none" in step.binding
    return f"--{name}=" if unbound or rank.program.latest(("a", "all")) else f"--all --{name}="


def _numactl_memory(step: JobStep, node: Node, ranks: Sequence[PredictedRank]) -> list[Edit]:
    """Memory without CPUs was chosen on purpose, and stays."""
    ordinary = {numa.index for numa in node.numa if numa.cpus}
    settings = [rank.program.latest(MEMORY_OPTIONS) for rank in ranks]
    places = [(each.span, f"--{each.name}=") for each in settings if each and each.span]
    if len(places) < len(ranks) or any(ordinary.isdisjoint(rank.memory or ()) for rank in ranks):
        return []
    domains = [node.domains_of(rank.cpus or ()) for rank in ranks]
    if _binds_inline(step) or any(len(each) > 1 for each in domains):
        return [Edit(span, "--localalloc") for span, _ in places]
    return list(for_each_rank(places, list(map(format_ids, domains)), step.local_rank))


def _fit(rank: PredictedRank, place: Rank) -> tuple[int, int]:
    gpus = {gpu.index for gpu in rank.gpus or ()} & {gpu.index for gpu in place.gpus}
    return len(gpus), len((rank.cpus or frozenset()).intersection(place.cpus))


def _trimmed(node: Node, place: Rank, rank: PredictedRank, cpus: int, threads_per_core: int) -> Ids:
    """Of the planned cores, as many as the rank had: first those by its GPU, then its own."""
    old = rank.cpus or frozenset()
    near = {cpu for gpu in rank.gpus or () for cpu in gpu.cpus}
    had = {node.core_of.get(cpu, cpu) for cpu in old}
    cores = list(dict.fromkeys(node.core_of[cpu] for cpu in place.cpus))
    cores.sort(key=lambda core: (near.isdisjoint(core.cpus), core not in had))
    if cpus:
        threads = min(threads_per_core, -(-cpus // len(cores)))
        return frozenset(cpu for core in cores[:cpus] for cpu in core.cpus[:threads])
    threads = -(-len(old) // len(had)) if had else 1
    return frozenset(cpu for core in cores[: len(had) or None] for cpu in core.cpus[:threads])
