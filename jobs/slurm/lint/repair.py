"""CPU lists that put a launch right, with as little changed as the planner allows."""

import functools
from collections.abc import Sequence

from rankpin.common.errors import RankpinError
from rankpin.jobs.slurm.exports import colon_list, hydra_list, mask_list
from rankpin.jobs.slurm.lint.findings import Edit
from rankpin.jobs.slurm.lint.launch import Launch
from rankpin.jobs.slurm.lint.lists import Ids
from rankpin.jobs.slurm.lint.placing import Placed, cpu_list
from rankpin.mapper.node import Node
from rankpin.mapper.placement import Rank
from rankpin.mapper.planner.planning import plan
from rankpin.mapper.request import Request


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


def rebinding(launch: Launch, cpus: Sequence[Ids]) -> list[Edit]:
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
