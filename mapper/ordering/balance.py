"""Exact part sizes. Partitioners only come close, and a node has no room for one rank more."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rankpin.mapper.ordering.graph import Floats, Graph, Ints, sum_by_key, sums


class _Moves(NamedTuple):
    """From each part to each neighbouring one, the vertex whose move adds least to the cut."""

    sources: Ints
    targets: Ints
    vertices: Ints
    losses: Floats

    def updated(self, stale: Ints, fresh: "_Moves") -> "_Moves":
        kept = ~np.isin(self.sources, stale)
        columns: Iterator[tuple[Any, Any]] = zip(self, fresh, strict=True)
        return _Moves(*(np.concatenate([old[kept], new]) for old, new in columns))


def rebalance(graph: Graph, parts: Ints, sizes: Ints) -> Ints:
    """Overfull parts pass vertices to underfull ones, along the cheapest chains of neighbours."""
    parts = parts.copy()
    moves = _cheapest_moves(graph, parts, len(sizes))
    while (excess := np.bincount(parts, minlength=len(sizes)) - sizes).any():
        before = parts.copy()
        if not _pass_along(parts, excess, moves):
            _move_anywhere(parts, excess, _attachment(graph, parts))
        # Larger graphs take more rounds, so a round looks again only at the parts that it touched.
        moved = np.flatnonzero(parts != before)
        stale = np.concatenate([before[moved], parts[moved], parts[graph.leaving(moved).targets]])
        nearby = graph.leaving(np.flatnonzero(np.isin(parts, stale)))
        moves = moves.updated(stale, _cheapest_moves(nearby, parts, len(sizes)))
    return parts


def _attachment(graph: Graph, parts: Ints) -> Floats:
    """Each vertex's traffic with its own part."""
    inside = parts[graph.sources] == parts[graph.targets]
    return sums(graph.sources, np.where(inside, graph.weights, 0), graph.size)


def _cheapest_moves(graph: Graph, parts: Ints, count: int) -> _Moves:
    boundary = graph.keeping(parts[graph.sources] != parts[graph.targets])
    keys, pull = sum_by_key(boundary.sources * count + parts[boundary.targets], boundary.weights)
    vertices, targets = np.divmod(keys, count)
    losses = _attachment(graph, parts)[vertices] - pull
    links = parts[vertices] * count + targets
    by_loss = np.argsort(losses, kind="stable")
    best = by_loss[np.unique(links[by_loss], return_index=True)[1]]
    return _Moves(parts[vertices[best]], targets[best], vertices[best], losses[best])


def _towards_room(moves: _Moves, excess: Ints) -> Ints:
    """For each part, the move that starts its cheapest chain to an underfull part, or -1."""
    sources, targets, _, losses = moves
    # Bellman-Ford. Every move is given some cost, so that no chain is a cycle.
    costs = np.maximum(losses, 0) + 1e-3 * (np.abs(losses).sum() / max(1, len(losses)) or 1)
    distance = np.where(excess < 0, 0, np.inf)
    next_move = np.full(len(excess), -1)
    while len(shorter := np.flatnonzero(costs + distance[targets] < distance[sources])):
        through = costs[shorter] + distance[targets[shorter]]
        np.minimum.at(distance, sources[shorter], through)
        best = shorter[through == distance[sources[shorter]]]
        next_move[sources[best]] = best
    return next_move


def _pass_along(parts: Ints, excess: Ints, moves: _Moves) -> bool:
    """Follow the chains that share no move with an earlier one. Says whether there was any."""
    next_move, targets = _towards_room(moves, excess).tolist(), moves.targets.tolist()
    followed = False
    for start in np.flatnonzero(excess > 0).tolist():
        chain, part = [], start
        while next_move[part] >= 0:
            chain.append((part, next_move[part]))
            part = targets[next_move[part]]
        if excess[part] < 0:
            for giver, move in chain:
                parts[moves.vertices[move]], next_move[giver] = targets[move], -1
            excess[part] += 1
            followed = True
    return followed


def _move_anywhere(parts: Ints, excess: Ints, attachment: Floats) -> None:
    """No edge leads to any room, so the least attached vertices of overfull parts fill it."""
    order = np.lexsort((attachment, parts))
    position = np.arange(len(parts)) - np.searchsorted(parts[order], parts[order])
    leaving = order[position < excess[parts[order]]]
    parts[leaving] = np.repeat(np.arange(len(excess)), np.maximum(-excess, 0))
