"""Filling a tree of slots by recursive bisection: switches with nodes, or a node with ranks."""

import bisect
import itertools
import math
from collections.abc import Sequence

import numpy as np

from rankpin.mapper.ordering.graph import Floats, Graph, Ints, labels, ranges, sums
from rankpin.mapper.ordering.swaps import swap_in_pairs

_PASSES = 4
_MOMENTUM = 0.8

Segment = tuple[int, int]  # of slots: the first, and the one after the last


def fill_tree(
    graph: Graph, occupants: Ints, levels: Sequence[Ints], coordinates: Sequence[Ints] = ()
) -> Ints:
    """Each slot's vertex, rearranged so that little traffic crosses between the tree's groups.

    `levels` gives each slot's group, from the top down; a group's slots are consecutive. No vertex
    leaves its group of the first level. `coordinates` are the vertices' places in a grid, if any.
    """
    starts = [0, len(occupants)]
    for depth, groups in enumerate(levels):
        bounds = sorted({*starts, *(np.flatnonzero(np.diff(groups)) + 1).tolist()})
        while depth and len(starts) < len(bounds):
            segments = itertools.pairwise(starts)
            cuts = [cut for segment in segments if (cut := _middle_cut(segment, bounds))]
            occupants = _bisect(graph, occupants, np.array(cuts), coordinates)
            starts = sorted([*starts, *(middle for _, middle, _ in cuts)])
        starts = bounds
    return occupants[np.lexsort((occupants, labels(np.diff(starts))))]


def _middle_cut(segment: Segment, bounds: list[int]) -> tuple[int, int, int] | None:
    start, stop = segment
    first, last = bisect.bisect(bounds, start), bisect.bisect_left(bounds, stop)
    return (start, bounds[(first + last - 1) // 2], stop) if first < last else None


def _bisect(graph: Graph, occupants: Ints, cuts: Ints, coordinates: Sequence[Ints]) -> Ints:
    """Divide every segment at its middle, at once. Each keeps the best of several starts."""
    slots = ranges(cuts[:, 0], cuts[:, 2])
    slot_sides = labels(np.diff(cuts).ravel())
    vertices = occupants[slots]
    segment = np.full(graph.size, -1)
    segment[vertices] = slot_sides // 2
    inner = graph.within(segment)

    def sides_by(key: Ints | Floats) -> Ints:
        sides = np.full(graph.size, -1)
        sides[vertices[np.lexsort((vertices, key[vertices], slot_sides // 2))]] = slot_sides
        return sides

    def best_of(candidates: list[Ints]) -> Ints:
        """For each segment, the first candidate of those that cut least."""
        crossing = (inner.keeping(each[inner.sources] < each[inner.targets]) for each in candidates)
        weights = [sums(segment[each.sources], each.weights, len(cuts)) for each in crossing]
        return np.asarray(np.choose(np.argmin(weights, axis=0)[segment], candidates))

    as_they_are = sides_by(np.argsort(occupants))
    if coordinates:
        best_sides = _refined(inner, best_of([as_they_are, *map(sides_by, coordinates)]))
    else:
        spectral = sides_by(_fiedler(inner, segment + 1, int(np.ptp(cuts, axis=1).max())))
        best_sides = best_of([_refined(inner, as_they_are), _refined(inner, spectral)])
    occupants = occupants.copy()
    occupants[slots] = vertices[np.argsort(best_sides[vertices], kind="stable")]
    return occupants


def _refined(graph: Graph, sides: Ints) -> Ints:
    for _ in range(_PASSES):
        sides, before = swap_in_pairs(graph, sides), sides
        if np.array_equal(sides, before):
            break
    return sides


def _fiedler(graph: Graph, groups: Ints, largest: int) -> Floats:
    """Roughly each group's Fiedler vector, by power iteration: partners get similar values."""
    degrees = np.maximum(sums(graph.sources, graph.weights, graph.size), np.finfo(float).tiny)
    sizes = np.maximum(1, np.bincount(groups))
    values = previous = np.arange(graph.size) ** 2 * (math.sqrt(5) - 1) / 2 % 1  # scattered
    for _ in range(min(200, 6 * math.isqrt(largest))):
        around = sums(graph.sources, graph.weights * values[graph.targets], graph.size) / degrees
        values, previous = around + _MOMENTUM * (values - previous), values
        mean = (sums(groups, values, len(sizes)) / sizes)[groups]
        values, previous = values - mean, previous - mean
    return values
