"""Kernighan-Lin refinement: parts swap vertices, so that their sizes stay exactly as they are."""

import numpy as np

from rankpin.mapper.ordering.graph import Graph, Ints, ranges, sums

_PATIENCE = 12  # swaps that a pair may make without finding a better cut
_MOST_SWAPS = 128  # in one pass, which would otherwise be quadratic in the size of a part
_SWEEPS = 8
_PARTNERS = 16  # each part is refined against this many of its heaviest neighbours, at most
_WORTHWHILE = 3e-3  # the share of the cut that a sweep must save to be followed by another


def refine(graph: Graph, parts: Ints) -> Ints:
    """`parts`, improved between neighbouring parts until that gains next to nothing."""
    cut = graph.cut(parts)
    for _ in range(_SWEEPS):
        for pairs in _matchings(graph.quotient(parts)):
            members = np.array([*pairs.ravel(), -1])
            sides = np.full(parts.max() + 1, -1)
            sides[pairs.ravel()] = np.arange(pairs.size)
            sides = swap_in_pairs(graph.within(sides[parts] // 2), sides[parts])
            parts = np.where(sides >= 0, members[sides], parts)
        before, cut = cut, graph.cut(parts)
        if before - cut <= _WORTHWHILE * before:
            break
    return parts


def _matchings(quotient: Graph) -> list[Ints]:
    """Sets of disjoint pairs of neighbouring parts, by greedy edge colouring, heaviest first."""
    edges = quotient.keeping(quotient.sources < quotient.targets)
    heaviest = np.argsort(-edges.weights, kind="stable")[: _PARTNERS * quotient.size]
    colours: list[list[list[int]]] = [[] for _ in range(_PARTNERS)]
    used = [0] * quotient.size  # each part's colours, as bits
    for one, other in np.column_stack([edges.sources, edges.targets])[heaviest].tolist():
        taken = used[one] | used[other]
        lowest_free = ~taken & (taken + 1)
        if lowest_free.bit_length() <= _PARTNERS:
            colours[lowest_free.bit_length() - 1].append([one, other])
            used[one] |= lowest_free
            used[other] |= lowest_free
    return [np.array(pairs) for pairs in colours if pairs]


def swap_in_pairs(graph: Graph, sides: Ints) -> Ints:
    """One Kernighan-Lin pass for every pair of sides, 2p and 2p + 1, all in the same array steps.

    `graph` has only the edges inside pairs. A vertex of side -1 takes no part.
    """
    vertices = np.argsort(sides, kind="stable")[np.count_nonzero(sides < 0) :]
    counts = np.bincount(sides[vertices])
    pairs, width = len(counts) // 2, int(counts.max())
    # Each side is a row of `gains`: what moving each of its vertices would take off the cut.
    cell = np.zeros(graph.size, np.int64)
    cell[vertices] = ranges(np.arange(2 * pairs) * width, np.arange(2 * pairs) * width + counts)
    vertex_in = np.zeros(2 * pairs * width, np.int64)
    vertex_in[cell[vertices]] = vertices
    signed = np.where(sides[graph.sources] == sides[graph.targets], -graph.weights, graph.weights)
    gains = np.full(2 * pairs * width, -np.inf)
    gains[cell[vertices]] = sums(graph.sources, signed, graph.size)[vertices]

    offsets, rows = graph.offsets, gains.reshape(2 * pairs, width)
    noise = 1e-9 * graph.weights.max(initial=0)
    saved, best, best_step = np.zeros(pairs), np.zeros(pairs), np.full(pairs, -1)
    moved_at = np.full(graph.size, width)
    active = np.arange(pairs)
    possible = counts.reshape(pairs, 2).min(axis=1)
    for step in range(min(width, _MOST_SWAPS)):
        active = active[(step < possible[active]) & (step - best_step[active] <= _PATIENCE)]
        if not len(active):
            break
        for row in (2 * active, 2 * active + 1):
            cells = row * width + rows[row].argmax(axis=1)
            saved[active] += gains[cells]
            gains[cells] = -np.inf
            movers = vertex_in[cells]
            moved_at[movers] = step
            edges = ranges(offsets[movers], offsets[movers + 1])
            gains[cell[graph.targets[edges]]] -= 2 * signed[edges]
        improved = saved > best + noise
        best[improved], best_step[improved] = saved[improved], step
    return np.where((sides >= 0) & (moved_at <= best_step[sides // 2]), sides ^ 1, sides)
