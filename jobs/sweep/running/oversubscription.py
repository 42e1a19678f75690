"""Which points would run more threads than they have CPUs, told before they run."""

import contextlib
import re
import shutil
from collections.abc import Iterable

from rankpin.common.errors import RankpinError
from rankpin.jobs.exec.arguments import ExecArgs
from rankpin.jobs.shape import plan_for
from rankpin.jobs.slurm import queue
from rankpin.jobs.slurm.batch import Job
from rankpin.jobs.sweep.points import Point, RunConfig
from rankpin.mapper.node import Node


def oversubscribed(points: Iterable[Point], cpus: int, node: Node | None) -> set[RunConfig]:
    """With the `node` itself, also those whose plan leaves a rank too few of its `cpus`."""
    return {
        config
        for config in {point.config for point in points}
        if _has_too_few_cpus(config, cpus, node)
    }


def partition_cpus(job: Job) -> int | None:
    """Of the largest node that the job could get, if Slurm says."""
    with contextlib.suppress(RankpinError):
        if shutil.which("sinfo"):
            chosen = [f"--partition={job.partition}"] if job.partition else []
            answer = queue.slurm("sinfo", "--noheader", "--exact", "--format=%P %c", *chosen)
            default = "" if chosen else r"\*"
            return max(map(int, re.findall(rf"{default} (\d+)", answer)), default=None)
    return None


def _has_too_few_cpus(config: RunConfig, cpus: int, node: Node | None) -> bool:
    threads, options = config.stated_threads, config.planner_arguments
    if config.ranks_per_node * (threads or 1) > cpus:
        return True
    if node is None or options is None:
        return False
    if not config.placement.arguments and config.ranks_per_node * (threads or 1) <= len(node.cores):
        return False  # spares a large sweep the planning
    try:
        args = ExecArgs.parse([*options, "--", "true"])
        ranks = plan_for(node, args.request, config.ranks_per_node).ranks if args else ()
    except RankpinError:
        return False  # it will fail, and say why
    used = {cpu for rank in ranks for cpu in rank.cpus}
    counts = [threads or rank.threads for rank in ranks]
    crowded = any(count > len(rank.cpus) for count, rank in zip(counts, ranks, strict=True))
    return crowded or sum(counts) > len(used)
