"""From a sweep file's axes to its points."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from rankpin.common.errors import RankpinError
from rankpin.jobs.sweep.file.read import Axes, SweepFile, WorkloadEntry
from rankpin.jobs.sweep.points import Point, RunConfig, Workload
from rankpin.kernels.workloads.catalog import kind_named


@dataclass(frozen=True)
class Expansion:
    points: tuple[Point, ...]  # distinct, with the placements of one comparison side by side
    notes: tuple[str, ...]  # what was left out or changed, and why


def expand(file: SweepFile, has_gpu: bool) -> Expansion:
    """Combinations that cannot run are left out, unless that leaves a workload with none."""
    points: dict[str, Point] = {}
    notes: dict[str, None] = {}
    for entry in file.entries:
        if kind_named(entry.kind).needs_gpu and not has_gpu and "gpu" not in entry.devices:
            notes[f"{entry.kind} is left out, since it needs a GPU"] = None
            continue
        obstacles: dict[str, None] = {}
        workloads = list(_workloads(entry, has_gpu, obstacles, notes))
        least = kind_named(entry.kind).least_ranks
        configs = [config for config in _settings(entry.axes) if config.ranks >= least]
        if len(configs) < len(_settings(entry.axes)):
            obstacles[f"{entry.kind} needs {least} ranks or more"] = None
        if not (workloads and configs):
            raise entry.source.error("; ".join(obstacles))
        notes |= dict.fromkeys(f"some points are left out: {reason}" for reason in obstacles)
        for workload, config in itertools.product(workloads, configs):
            point = Point.of(config, workload)
            points[point.id] = point
    if not points:
        raise file.entries[0].source.error("every workload needs a GPU, and there is none")
    return Expansion(tuple(points.values()), tuple(notes))


def _workloads(
    entry: WorkloadEntry, has_gpu: bool, obstacles: dict[str, None], notes: dict[str, None]
) -> Iterator[Workload]:
    kind = kind_named(entry.kind)
    for combination in itertools.product(*entry.options.values()):
        options = given = dict(zip(entry.options, combination, strict=True))
        if entry.kind != "command":
            options = kind.completed(given, has_gpu)
            if reason := kind.obstacle(options):
                obstacles[f"{entry.kind} {reason}"] = None
                continue
        if "dtype" in given and given["dtype"] != options["dtype"]:
            change = f"has no {given['dtype']}, so it runs in {options['dtype']}"
            notes[f"{entry.kind} on the CPU {change}"] = None
        yield Workload(entry.kind, tuple(options.items()))


@functools.lru_cache(maxsize=1)
def _settings(axes: Axes) -> list[RunConfig]:
    for placement in (each for each in axes.placement if each.rank_order):
        for nodes, ranks_per_node in itertools.product(axes.nodes, axes.ranks_per_node):
            try:
                RunConfig(nodes, ranks_per_node, None, (), placement).shape()
            except RankpinError as error:
                raise RankpinError(f"placement {placement.name!r}: {error}") from error
    envs = itertools.product(*([(name, value) for value in listed] for name, listed in axes.env))
    product = itertools.product(axes.nodes, axes.ranks_per_node, axes.threads, envs, axes.placement)
    return list(itertools.starmap(RunConfig, product))
