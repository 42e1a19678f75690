"""Grouping things, and sharing them out evenly."""

import heapq
import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Groups, and the items in each, in order of appearance."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def flat(groups: Iterable[Iterable[T]]) -> list[T]:
    return list(itertools.chain.from_iterable(groups))


def round_robin(groups: Iterable[Iterable[T]]) -> list[T]:
    """The first of each group, then the second of each, and so on."""
    numbered = flat(enumerate(group) for group in groups)
    return [item for _, item in sorted(numbered, key=lambda pair: pair[0])]


def even_sizes(total: int, parts: int) -> list[int]:
    """The larger ones first."""
    return [total // parts + (part < total % parts) for part in range(parts)]


def cut(items: Sequence[T], sizes: Iterable[int]) -> list[list[T]]:
    edges = itertools.accumulate(sizes, initial=0)
    return [list(items[start:end]) for start, end in itertools.pairwise(edges)]


def in_blocks(items: Sequence[T], parts: int) -> list[list[T]]:
    """Block distribution. With too few items, each is repeated in several consecutive parts."""
    if len(items) >= parts or not items:
        return cut(items, even_sizes(len(items), parts))
    shares = zip(items, even_sizes(parts, len(items)), strict=True)
    return [[item] for item, share in shares for _ in range(share)]


def apportion(
    count: int, weights: Sequence[int], bounds: Sequence[tuple[int, int]] | None = None
) -> list[int]:
    """Share `count` so that the least weight per unit is as large as it can be (D'Hondt)."""
    bounds = bounds or [(0, count)] * len(weights)
    shares = [least for least, _ in bounds]

    def priority(index: int) -> tuple[bool, float, int, int]:
        share = shares[index]
        return share >= bounds[index][1], -weights[index] / (share + 1), share, index

    heap = sorted(map(priority, range(len(weights))))
    for _ in range(count - sum(shares)):
        winner = heap[0][-1]
        shares[winner] += 1
        heapq.heapreplace(heap, priority(winner))
    return shares


def largest(least: int, most: int, works: Callable[[int], bool]) -> int:
    """The largest number up to `most` that works, by bisection; `least` if no larger one does."""
    while least < most:
        middle = (least + most + 1) // 2
        least, most = (middle, most) if works(middle) else (least, middle - 1)
    return least
