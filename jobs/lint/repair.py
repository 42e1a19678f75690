"""CPUs and memory that put a launch right, with as little changed as the planner allows."""

import functools
import os
from collections.abc import Sequence

from rankpin.common.errors import RankpinError
from rankpin.common.idlist import format_ids
from rankpin.jobs.launchers.exports import colon_list, hydra_list, mask_list
from rankpin.jobs.lint.findings import Edit
from rankpin.jobs.lint.launch import Launch
from rankpin.jobs.lint.lists import Ids
from rankpin.jobs.lint.placing import MEMORY_OPTIONS, Placed, cpu_list
from rankpin.jobs.lint.process import BINDERS
from rankpin.jobs.lint.spelling import for_each_rank
from rankpin.mapper.node import Node
from rankpin.mapper.placement import Rank
from rankpin.mapper.planner.planning import plan
from rankpin.mapper.request import Request

_CPU_OPTIONS = ("physcpubind", "cpunodebind", "cpu-list", "mask")  # of numactl, then of taskset


def better_cpus(node: Node, ranks: Sequence[Placed]) -> list[Ids] | None:
    """Each rank keeps its GPUs and, where they fit, its numbers of cores and hardware threads."""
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
        better.append(_trimmed(node, place, rank))
    return better


def cpus_beside_gpus(node: Node, ranks: Sequence[Placed]) -> list[Ids]:
    """As many cores as each rank had, while its GPU's domain lasts; a plan would spread them."""
    free, better = list(node.cores), []
    for rank in ranks:
        home = node.domains_of(cpu for gpu in rank.gpus or () for cpu in gpu.cpus)
        had = {node.core_of.get(cpu, cpu) for cpu in rank.cpus or ()}
        cores = [core for core in free if core.numa in home][: len(had)]
        free = [core for core in free if core not in cores]
        better.append(frozenset(core.cpus[0] for core in cores))
    return better


def rebinding(launch: Launch, node: Node, ranks: Sequence[Placed]) -> list[Edit]:
    """Edits that move `ranks` to their CPUs, wherever the script sets those."""
    if not any(rank.rebound for rank in ranks):
        return _launcher_list(launch, [rank.cpus or frozenset() for rank in ranks])
    if _binds_inline(launch):
        binder = ranks[0].process.binder
        return [Edit(binder, "rankpin exec --")] if binder else []
    places, values = [], []
    for rank in ranks:
        setting, cpus = rank.process.latest(_CPU_OPTIONS), rank.cpus or frozenset()
        if not (setting and setting.span):
            return []
        places.append((setting.span, _cpu_option(launch, rank, setting.name)))
        values.append(format_ids(node.domains_of(cpus) if setting.name == "cpunodebind" else cpus))
    moved = for_each_rank(places, values, launch.local_rank)
    return [*moved, *_numactl_memory(launch, node, ranks)]


def local_memory(launch: Launch, node: Node, ranks: Sequence[Placed]) -> list[Edit]:
    """Edits that give each rank the memory of its own domains."""
    if any(rank.process.latest(MEMORY_OPTIONS) for rank in ranks):
        return _numactl_memory(launch, node, ranks)
    domains = [node.domains_of(rank.cpus or ()) for rank in ranks]
    entries = f"mask_mem:{mask_list(domains)}" if launch.is_srun else f"list:{colon_list(domains)}"
    soft = "prefer," * ("prefer" in launch.value("mem-bind"))
    return launch.with_flag("mem-bind", f"--mem-bind={soft}{entries}")


def _binds_inline(launch: Launch) -> bool:
    """On the launch line itself, numactl or taskset gives every rank the same arguments."""
    return any(os.path.basename(argument.text) in BINDERS for argument in launch.program)


def _cpu_option(launch: Launch, rank: Placed, name: str) -> str:
    """Without --all, numactl refuses CPUs outside those that the launcher bound the rank to."""
    if name in ("cpu-list", "mask"):
        return "-c "
    unbound = "none" in launch.value("cpu-bind") + launch.value("bind-to")
    return f"--{name}=" if unbound or rank.process.latest(("a", "all")) else f"--all --{name}="


def _numactl_memory(launch: Launch, node: Node, ranks: Sequence[Placed]) -> list[Edit]:
    """Memory without CPUs was chosen on purpose, and stays."""
    ordinary = {numa.index for numa in node.numa if numa.cpus}
    settings = [rank.process.latest(MEMORY_OPTIONS) for rank in ranks]
    places = [(each.span, f"--{each.name}=") for each in settings if each and each.span]
    if len(places) < len(ranks) or any(ordinary.isdisjoint(rank.memory or ()) for rank in ranks):
        return []
    domains = [node.domains_of(rank.cpus or ()) for rank in ranks]
    if _binds_inline(launch) or any(len(each) > 1 for each in domains):
        return [Edit(span, "--localalloc") for span, _ in places]
    return list(for_each_rank(places, list(map(format_ids, domains)), launch.local_rank))


def _launcher_list(launch: Launch, cpus: Sequence[Ids]) -> list[Edit]:
    kind = cpu_list(launch)[0]
    if kind == "user":
        return launch.with_flag("bind-to", f"-bind-to user:{hydra_list(cpus)}")
    if not launch.is_srun:
        value = f"list:{colon_list(cpus)}"
    elif kind == "map_cpu":
        value = "map_cpu:" + ",".join(str(min(each)) for each in cpus)
    else:
        value = f"mask_cpu:{mask_list(cpus)}"
    return launch.with_flag("cpu-bind", f"--cpu-bind={value}")


def _fit(rank: Placed, place: Rank) -> tuple[int, int]:
    gpus = {gpu.index for gpu in rank.gpus or ()} & {gpu.index for gpu in place.gpus}
    return len(gpus), len((rank.cpus or frozenset()).intersection(place.cpus))


def _trimmed(node: Node, place: Rank, rank: Placed) -> Ids:
    """Of the planned cores, as many as the rank had: first those by its GPU, then its own."""
    old = rank.cpus or frozenset()
    near = {cpu for gpu in rank.gpus or () for cpu in gpu.cpus}
    had = {node.core_of.get(cpu, cpu) for cpu in old}
    cores = [node.core_of[cpu] for cpu in place.cpus]
    cores.sort(key=lambda core: (near.isdisjoint(core.cpus), core not in had))
    threads = -(-len(old) // len(had)) if had else 1
    return frozenset(cpu for core in cores[: len(had) or None] for cpu in core.cpus[:threads])
