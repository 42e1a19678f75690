"""Traffic as an undirected, weighted graph."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import numpy.typing as npt

MAX_RANKS = 1 << 20
MAX_PAIRS = 1 << 23

Ints = npt.NDArray[np.int64]
Floats = npt.NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Graph:
    """Every edge is listed in both directions, sorted by its source."""

    size: int
    sources: Ints
    targets: Ints
    weights: Floats

    @classmethod
    def of(cls, size: int, senders: Ints, receivers: Ints, amounts: Floats) -> Self:
        """An edge weighs all that its ends send each other. Loops are dropped."""
        real = (senders != receivers) & (amounts > 0)
        senders, receivers = senders[real], receivers[real]
        keys = np.concatenate([senders * size + receivers, receivers * size + senders])
        edges, weights = sum_by_key(keys, np.tile(amounts[real], 2))
        return cls(size, edges // size, edges % size, weights)

    @property
    def total(self) -> float:
        return float(self.weights.sum()) / 2

    @cached_property
    def offsets(self) -> Ints:
        """Where each vertex's edges start, as in a CSR matrix."""
        return np.concatenate([[0], np.bincount(self.sources, minlength=self.size).cumsum()])

    def cut(self, parts: Ints) -> float:
        """The traffic between parts, given the part of each vertex."""
        return float(self.keeping(parts[self.sources] != parts[self.targets]).weights.sum()) / 2

    def keeping(self, edges: npt.NDArray[np.bool_]) -> "Graph":
        return self._taking(np.flatnonzero(edges))  # several times quicker than three masks

    def leaving(self, vertices: Ints) -> "Graph":
        """The edges from these vertices, which ascend, in that direction only."""
        return self._taking(ranges(self.offsets[vertices], self.offsets[vertices + 1]))

    def _taking(self, edges: Ints) -> "Graph":
        return Graph(self.size, self.sources[edges], self.targets[edges], self.weights[edges])

    def within(self, groups: Ints) -> "Graph":
        """The edges inside each group. A vertex of group -1 is in none."""
        own = groups[self.sources]
        return self.keeping((own >= 0) & (own == groups[self.targets]))

    def quotient(self, parts: Ints) -> "Graph":
        """The graph whose vertices are the parts."""
        once = self.keeping(parts[self.sources] < parts[self.targets])
        return Graph.of(
            int(parts.max()) + 1, parts[once.sources], parts[once.targets], once.weights
        )


def sum_by_key(keys: Ints, values: Floats) -> tuple[Ints, Floats]:
    """The distinct keys, ascending, and the sum of each one's values."""
    distinct, inverse = np.unique(keys, return_inverse=True)
    return distinct, sums(inverse, values, len(distinct))


def sums(bins: Ints, values: Floats, count: int) -> Floats:
    return np.bincount(bins, values, minlength=count).astype(np.float64, copy=False)


def ranges(starts: Ints, stops: Ints) -> Ints:
    """The numbers from each start up to its stop, one range after the other."""
    lengths = stops - starts
    return np.repeat(stops - lengths.cumsum(), lengths) + np.arange(lengths.sum())


def labels(sizes: npt.ArrayLike) -> Ints:
    """For consecutive parts of these sizes, the part of each position."""
    counts = np.asarray(sizes, dtype=np.int64)
    return np.repeat(np.arange(len(counts)), counts)
