"""Exact part sizes. Partitioners only come close, and a node has no room for one rank more."""

import numpy as np

from rankpin.mapper.ordering.graph import Floats, Graph, Ints, sum_by_key, sums


def rebalance(graph: Graph, parts: Ints, sizes: Ints) -> Ints:
    """Overfull parts pass vertices to underfull ones, along the cheapest chains of neighbours."""
    parts = parts.copy()
    while (excess := np.bincount(parts, minlength=len(sizes)) - sizes).any():
        inside = parts[graph.sources] == parts[graph.targets]
        attachment = sums(graph.sources, np.where(inside, graph.weights, 0), graph.size)
        vertices, targets, losses = _moves(graph.keeping(~inside), attachment, parts, len(sizes))
        next_move = _towards_room(parts[vertices], targets, losses, excess)
        if not _pass_along(parts, excess, next_move.tolist(), vertices.tolist(), targets.tolist()):
            _move_anywhere(parts, excess, attachment)
    return parts


def _moves(
    boundary: Graph, attachment: Floats, parts: Ints, count: int
) -> tuple[Ints, Ints, Floats]:
    """Each vertex with each other part that it has an edge to, and what moving there would cost."""
    keys, pull = sum_by_key(boundary.sources * count + parts[boundary.targets], boundary.weights)
    vertices, targets = np.divmod(keys, count)
    losses = attachment[vertices] - pull
    # Of the moves from one part to another only the cheapest can be on a shortest path.
    links = parts[vertices] * count + targets
    by_loss = np.argsort(losses, kind="stable")
    best = by_loss[np.unique(links[by_loss], return_index=True)[1]]
    return vertices[best], targets[best], losses[best]


def _towards_room(sources: Ints, targets: Ints, losses: Floats, excess: Ints) -> Ints:
    """For each part, the move that starts its cheapest chain to an underfull part, or -1."""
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


def _pass_along(
    parts: Ints, excess: Ints, next_move: list[int], vertices: list[int], targets: list[int]
) -> bool:
    """Follow the chains that share no move with an earlier one. Says whether there was any."""
    followed = False
    for start in np.flatnonzero(excess > 0).tolist():
        chain, part = [], start
        while next_move[part] >= 0:
            chain.append((part, next_move[part]))
            part = targets[next_move[part]]
        if excess[part] < 0:
            for giver, move in chain:
                parts[vertices[move]], next_move[giver] = targets[move], -1
            excess[part] += 1
            followed = True
    return followed


def _move_anywhere(parts: Ints, excess: Ints, attachment: Floats) -> None:
    """No edge leads to any room, so the least attached vertices of overfull parts fill it."""
    order = np.lexsort((attachment, parts))
    position = np.arange(len(parts)) - np.searchsorted(parts[order], parts[order])
    leaving = order[position < excess[parts[order]]]
    parts[leaving] = np.repeat(np.arange(len(excess)), np.maximum(-excess, 0))
