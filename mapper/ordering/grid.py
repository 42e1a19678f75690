"""Cartesian process grids: their traffic, their best bricks, and finding one in a traffic graph."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from rankpin.common.errors import RankpinError
from rankpin.mapper.ordering.graph import MAX_PAIRS, MAX_RANKS, Graph, Ints

_MAX_AXES = 20
# A recorded grid also has light edges: diagonal neighbours, and gathers for output. They are
# told by weighing less than one of these shares of their ends' heaviest edges.
_LIGHT_SHARES = (0, 1 / 64, 1 / 8, 1 / 2)

Coordinates = list[Ints]  # for each axis, every rank's position along it


@dataclass(frozen=True)
class Grid:
    """Each rank exchanges its axis's weight with its two neighbours along every axis."""

    shape: tuple[int, ...]
    periodic: tuple[bool, ...]
    weights: tuple[float, ...]
    last_fastest: bool = True  # as MPI_Cart_create numbers ranks

    @classmethod
    def parse(cls, shape: str, periodic: str, weights: str, last_fastest: bool) -> Self:
        """From text such as `16x16x8`, `yes,yes,no` and `1,1,4`. One value serves every axis."""
        lengths = re.split(r"\s*[xX×*,]\s*", shape.strip())
        if not all(re.fullmatch(r"0*[1-9][0-9]{0,8}", length) for length in lengths):
            raise RankpinError(f"--grid takes lengths such as 16x16x8, not {shape[:60]!r}")
        ranks = math.prod(map(int, lengths[: _MAX_AXES + 1]))
        if len(lengths) > _MAX_AXES or ranks > MAX_RANKS or ranks * len(lengths) > MAX_PAIRS:
            raise RankpinError(
                f"--grid is past the limits of {MAX_RANKS:,} ranks, {_MAX_AXES} axes and"
                f" {MAX_PAIRS:,} pairs of neighbours"
            )
        wraps = _for_each_axis("--periodic-axes", periodic, len(lengths))
        if not {*wraps} <= {"yes", "no", "1", "0", "true", "false"}:
            raise RankpinError(f"--periodic-axes takes a list such as yes,yes,no, not {periodic!r}")
        return cls(
            tuple(map(int, lengths)),
            tuple(word in ("yes", "1", "true") for word in wraps),
            tuple(map(_weight, _for_each_axis("--weights", weights, len(lengths)))),
            last_fastest,
        )

    def ranks(self) -> Ints:
        numbers = np.arange(math.prod(self.shape))
        return numbers.reshape(self.shape, order="C" if self.last_fastest else "F")

    def graph(self) -> Graph:
        ranks = self.ranks()
        senders, receivers, amounts = [], [], []
        for axis, (periodic, weight) in enumerate(zip(self.periodic, self.weights, strict=True)):
            planes = np.moveaxis(ranks, axis, 0)
            links = len(planes) if periodic else len(planes) - 1
            senders.append(planes[:links].ravel())
            receivers.append(np.roll(planes, -1, axis=0)[:links].ravel())
            amounts.append(np.full(len(senders[-1]), weight))
        return Graph.of(ranks.size, *map(np.concatenate, (senders, receivers, amounts)))


def _for_each_axis(flag: str, text: str, axes: int) -> list[str]:
    words = text.lower().replace(",", " ").split()
    if len(words) not in (1, axes):
        raise RankpinError(f"{flag} needs one value for each of the {axes} axes, not {text!r}")
    return words * (axes // len(words))


def _weight(word: str) -> float:
    try:
        weight = float(word)
    except ValueError:
        weight = math.nan
    if not 0 <= weight <= 1e30:
        raise RankpinError(f"--weights takes numbers from 0 up, such as 1,1,4, not {word!r}")
    return weight


def coordinates_of(ranks: Ints) -> Coordinates:
    return list(np.unravel_index(np.argsort(ranks, axis=None), ranks.shape))


def best_bricks(graph: Graph, coordinates: Sequence[Ints], size: int) -> Ints:
    """Each rank's brick of `size` ranks, which must divide their number, in the best tiling."""
    # Each axis adds to the cut by itself, so the best is kept for each product of lengths so far.
    best: dict[int, tuple[float, tuple[int, ...]]] = {1: (0, ())}
    for along in coordinates:
        length = int(along.max()) + 1
        sides = [side for side in range(1, size + 1) if length % side == size % side == 0]
        cuts = {side: graph.cut(along // side) for side in sides}
        longer = (
            (cut + cuts[side], (*brick, side)) for cut, brick in best.values() for side in sides
        )
        best = {math.prod(brick): (cut, brick) for cut, brick in sorted(longer, reverse=True)}
    tiles = [along // side for along, side in zip(coordinates, best[size][1], strict=True)]
    return np.asarray(np.ravel_multi_index(tiles, [int(tile.max()) + 1 for tile in tiles]))


def find_grid(graph: Graph) -> Coordinates:
    """The ranks' coordinates if their heavy edges form a grid, however it is numbered, or none."""
    heaviest = np.zeros(graph.size)
    np.maximum.at(heaviest, graph.sources, graph.weights)
    around = np.minimum(heaviest[graph.sources], heaviest[graph.targets])
    for share in _LIGHT_SHARES:
        heavy = graph.keeping(graph.weights > share * around)
        if (ranks := _as_grid(heavy)) is not None:
            return coordinates_of(ranks)
    return []


def _as_grid(graph: Graph) -> Ints | None:
    """The ranks as an array, if the graph is a Cartesian product of paths and cycles."""
    offsets = graph.offsets
    degrees = np.diff(offsets)
    if not 0 < degrees.min() <= degrees.max() <= 2 * degrees.min() <= 4 * _MAX_AXES:
        return None
    neighbours = np.full((graph.size, degrees.max()), -1)
    neighbours[graph.sources, np.arange(len(graph.sources)) - offsets[graph.sources]] = (
        graph.targets
    )
    corner = int(degrees.argmin())
    ranks = np.array(corner)
    for first in neighbours[corner, : degrees[corner]].tolist():
        if first in ranks:
            continue  # the other way round a periodic axis
        line = _straight_line(neighbours, corner, first)
        if ranks.size * len(line) > graph.size:
            return None
        ranks = _swept(neighbours, ranks, line)
    complete = np.array_equal(np.sort(ranks, axis=None), np.arange(graph.size))
    return ranks if complete and _only_along_axes(graph, ranks) else None


def _straight_line(neighbours: Ints, start: int, first: int) -> list[int]:
    """The axis from `start` through `first`. A step that turns would close a square."""

    def around(vertex: int) -> set[int]:
        return set(neighbours[vertex].tolist()) - {-1}

    line, seen = [start, first], {start, first}
    while True:
        behind = around(line[-2])
        ahead = [each for each in around(line[-1]) - seen if len(behind & around(each)) == 1]
        if len(ahead) != 1:
            return line
        line += ahead
        seen.update(ahead)


def _swept(neighbours: Ints, ranks: Ints, line: list[int]) -> Ints:
    """`ranks` with one more axis. Each new rank is the fourth corner of a square of known ones."""
    grid = np.empty((*ranks.shape, len(line)), np.int64)
    grid[..., 0] = ranks
    grid[(0,) * ranks.ndim] = line
    cells = np.indices(grid.shape).reshape(grid.ndim, -1)
    unknown = np.flatnonzero(cells[-1].astype(bool) & cells[:-1].any(axis=0))
    if not len(unknown):
        return grid
    strides = np.array(grid.strides) // grid.itemsize
    back = strides[(cells > 0).argmax(axis=0)]  # a step back along one of the earlier axes
    distance, flat = cells.sum(axis=0), grid.reshape(-1)
    unknown = unknown[np.argsort(distance[unknown], kind="stable")]
    for front in np.split(unknown, np.flatnonzero(np.diff(distance[unknown])) + 1):
        one, other = neighbours[flat[front - 1]], neighbours[flat[front - back[front]]]
        shared = (one[:, :, None] == other[:, None, :]).any(axis=2)
        shared &= one != flat[front - back[front] - 1][:, None]
        flat[front] = np.where(shared, one, -1).max(axis=1)
    return grid


def _only_along_axes(graph: Graph, ranks: Ints) -> bool:
    axes = sum(along[graph.sources] != along[graph.targets] for along in coordinates_of(ranks))
    return bool(np.all(axes == 1))
