"""The order in which points run, and which of them share a launch or an allocation."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence

from rankpin.common.grouping import grouped
from rankpin.jobs.sweep.points import Method, Point
from rankpin.jobs.sweep.ranks.exchange import Order

# Enough to dwarf the start of MPI and CUDA; few enough to keep rival placements close in time.
POINTS_PER_LAUNCH = 16
_WITHOUT_RIVALS = 64


def orders(points: Sequence[Point], method: Method) -> Iterator[Order]:
    """Rival placements run back to back, and take turns to go first, so drift favours none."""
    rounds = list(_rounds(points))
    for repeat in range(method.repeats):
        for rivals in rounds:
            first = repeat % len(rivals)
            for launch in rivals[first:] + rivals[:first]:
                yield Order(tuple(launch), repeat, method)


def allocations(points: Sequence[Point], size: int, most: int) -> list[list[Point]]:
    """At most `most` lots of about `size` points. Rivals stay together, to meet the same nodes."""
    size = max(size, math.ceil(len(points) / most))
    lots: list[list[Point]] = []
    for comparisons in _comparisons(points):
        for rivals in comparisons:
            if not lots or len(lots[-1]) >= size:
                lots.append([])
            lots[-1] += rivals
    return lots


def _comparisons(points: Iterable[Point]) -> Iterator[list[list[Point]]]:
    """For each way to start ranks, the sets of points that differ only in their placement."""

    def start(point: Point) -> Hashable:
        setting = point.setting
        return setting.nodes, setting.ranks_per_node, setting.threads, setting.env

    for alike in grouped(points, start).values():
        yield list(grouped(alike, lambda point: point.workload.canonical).values())


def _rounds(points: Iterable[Point]) -> Iterator[list[list[Point]]]:
    """Sets of launches that differ only in their placement. A command has a launch to itself."""
    for comparisons in _comparisons(points):
        for alike in grouped(comparisons, lambda rivals: rivals[0].workload.is_command).values():
            shared = POINTS_PER_LAUNCH if max(map(len, alike)) > 1 else _WITHOUT_RIVALS
            size = 1 if alike[0][0].workload.is_command else shared
            for start in range(0, len(alike), size):
                lot = (point for rivals in alike[start : start + size] for point in rivals)
                yield list(grouped(lot, lambda point: point.setting.placement).values())
