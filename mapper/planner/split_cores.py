"""Rule 6: ranks keep to one domain and whole L3s where that costs the smallest rank nothing."""

from collections.abc import Callable, Hashable, Iterator

from rankpin.common.grouping import apportion, cut, even_sizes, flat, grouped, largest
from rankpin.mapper.planner.node_index import Cores, NodeIndex


def split_cores(
    index: NodeIndex, cores: Cores, ranks: int, size: int, local: frozenset[int]
) -> list[Cores]:
    """`ranks` pieces of at least `size` cores. None is remote while a `local` core idles."""

    def candidates() -> Iterator[list[Cores]]:
        domains = list(grouped(cores, index.domain_of).values())
        if sum(len(domain) // size for domain in domains) >= ranks:
            yield _apportioned(index, domains, ranks, size, [index.l3_of])
        yield _at_boundaries(index, cores, ranks, size, [index.domain_of, index.l3_of])

    for pieces in candidates():
        idle = local.intersection(cores).difference(*pieces)
        if not (idle and any(map(local.isdisjoint, pieces))):
            return pieces
    return _evenly(index, cores, ranks)


def _at_boundaries(
    index: NodeIndex, cores: Cores, ranks: int, size: int, levels: list[Callable[[int], Hashable]]
) -> list[Cores]:
    """Cut only at the first level's boundaries if possible, and else at as many as possible."""
    if ranks == 1 or not levels:
        return _evenly(index, cores, ranks)
    groups = list(grouped(cores, levels[0]).values())
    best = largest(0, len(cores) // ranks, lambda least: len(_runs(groups, least)) >= ranks)
    if best >= size:
        return _whole_groups(groups, ranks, best)
    return _apportioned(
        index, _merged(groups, size, len(cores) - ranks * size), ranks, size, levels[1:]
    )


def _apportioned(
    index: NodeIndex,
    parts: list[Cores],
    ranks: int,
    size: int,
    levels: list[Callable[[int], Hashable]],
) -> list[Cores]:
    counts = apportion(ranks, list(map(len, parts)))
    return flat(
        _at_boundaries(index, part, count, size, levels)
        for part, count in zip(parts, counts, strict=True)
        if count
    )


def _runs(groups: list[Cores], least: int) -> list[int]:
    """How many consecutive groups make up each shortest run of at least `least` cores."""
    runs, count, cores = [], 0, 0
    for group in groups:
        count, cores = count + 1, cores + len(group)
        if cores >= least:
            runs.append(count)
            count = cores = 0
    return runs


def _whole_groups(groups: list[Cores], ranks: int, least: int) -> list[Cores]:
    """Runs of whole groups. Spare groups are spread, as long as every run keeps `least` cores."""
    shortest = _runs(groups, least)[:ranks]
    extras = even_sizes(len(groups) - sum(shortest), ranks)
    spread = [flat(run) for run in cut(groups, map(sum, zip(shortest, extras, strict=True)))]
    if min(map(len, spread)) >= least:
        return spread
    return [flat(run) for run in cut(groups, [*shortest[:-1], len(groups)])]


def _merged(groups: list[Cores], size: int, slack: int) -> list[Cores]:
    """Consecutive groups, joined until the cores that whole ranks leave over can be spared."""
    parts: list[Cores] = [[]]
    for group in groups:
        parts[-1] += group
        if len(parts[-1]) >= size and len(parts[-1]) % size <= slack:
            slack -= len(parts[-1]) % size
            parts.append([])
    if len(parts) > 1 and len(parts[-1]) < size:
        parts[-2:] = [flat(parts[-2:])]
    return parts


def _evenly(index: NodeIndex, cores: Cores, ranks: int) -> list[Cores]:
    """Fast cores are shared out as evenly as all cores, since the slowest rank sets the pace."""
    big = [core for core in cores if not index.cores[core].little]
    little = [core for core in cores if index.cores[core].little]
    # The ranks with one fast core fewer are the first to get one slow core more.
    fast = cut(big, even_sizes(len(big), ranks))
    slow = cut(little, even_sizes(len(little), ranks)[::-1])
    return [sorted(pair[0] + pair[1]) for pair in zip(fast, slow, strict=True)]
