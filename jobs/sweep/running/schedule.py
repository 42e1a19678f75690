"""The order in which points run, and which of them share a launch or an allocation."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence

from rankpin.common.grouping import grouped
from rankpin.jobs.sweep.points import Method, Point
from rankpin.jobs.sweep.ranks.launch_folder import LaunchSpec

# Enough to dwarf the start of MPI and CUDA; few enough to keep a case's placements close in time.
POINTS_PER_LAUNCH = 16
_WITHOUT_COMPARISONS = 64


def launches(points: Sequence[Point], method: Method) -> Iterator[LaunchSpec]:
    """A case's placements run back to back, and take turns to go first, so drift favours none."""
    rounds = list(_rounds(points))
    for repeat in range(method.repeats):
        for case in rounds:
            first = repeat % len(case)
            for launch in case[first:] + case[:first]:
                yield LaunchSpec(tuple(launch), repeat, method)


def allocations(points: Sequence[Point], size: int, most: int) -> list[list[Point]]:
    """At most `most` groups of about `size` points. A case stays whole, for the same nodes."""
    size = max(size, math.ceil(len(points) / most))
    groups: list[list[Point]] = []
    for comparisons in _comparisons(points):
        for case in comparisons:
            if not groups or len(groups[-1]) >= size:
                groups.append([])
            groups[-1] += case
    return groups


def _comparisons(points: Iterable[Point]) -> Iterator[list[list[Point]]]:
    """For each way to start ranks, the sets of points that differ only in their placement."""

    def start(point: Point) -> Hashable:
        config = point.config
        return config.nodes, config.ranks_per_node, config.threads, config.env

    for alike in grouped(points, start).values():
        yield list(grouped(alike, lambda point: point.workload.canonical).values())


def _rounds(points: Iterable[Point]) -> Iterator[list[list[Point]]]:
    """Sets of launches that differ only in their placement. A command has a launch to itself."""
    for comparisons in _comparisons(points):
        for alike in grouped(comparisons, lambda case: case[0].workload.is_command).values():
            shared = POINTS_PER_LAUNCH if max(map(len, alike)) > 1 else _WITHOUT_COMPARISONS
            size = 1 if alike[0][0].workload.is_command else shared
            for start in range(0, len(alike), size):
                chunk = (point for case in alike[start : start + size] for point in case)
                yield list(grouped(chunk, lambda point: point.config.placement).values())
