"""Rule 6: ranks keep to one domain and whole L3s where that costs the smallest rank nothing."""

from collections.abc import Callable, Hashable, Iterator

from rankpin.common.grouping import apportion, cut, even_sizes, flat, grouped, largest
from rankpin.mapper.planner.layout import Layout

Cores = list[int]


def carve(layout: Layout, cores: Cores, ranks: int, size: int, home: frozenset[int]) -> list[Cores]:
    """`ranks` pieces of at least `size` cores. None is away while a core at `home` idles."""

    def candidates() -> Iterator[list[Cores]]:
        domains = list(grouped(cores, layout.domain_of).values())
        if sum(len(domain) // size for domain in domains) >= ranks:
            yield _share(layout, domains, ranks, size, [layout.l3_of])
        yield _along(layout, cores, ranks, size, [layout.domain_of, layout.l3_of])

    for pieces in candidates():
        idle = home.intersection(cores).difference(*pieces)
        if not (idle and any(map(home.isdisjoint, pieces))):
            return pieces
    return _evenly(layout, cores, ranks)


def _along(
    layout: Layout, cores: Cores, ranks: int, size: int, levels: list[Callable[[int], Hashable]]
) -> list[Cores]:
    """Cut at the boundaries of the first level if possible, and at as many of them if not."""
    if ranks == 1 or not levels:
        return _evenly(layout, cores, ranks)
    groups = list(grouped(cores, levels[0]).values())
    best = largest(0, len(cores) // ranks, lambda least: len(_runs(groups, least)) >= ranks)
    if best >= size:
        return _whole(groups, ranks, best)
    return _share(
        layout, _bundles(groups, size, len(cores) - ranks * size), ranks, size, levels[1:]
    )


def _share(
    layout: Layout,
    bundles: list[Cores],
    ranks: int,
    size: int,
    levels: list[Callable[[int], Hashable]],
) -> list[Cores]:
    shares = apportion(ranks, list(map(len, bundles)))
    return flat(
        _along(layout, bundle, share, size, levels)
        for bundle, share in zip(bundles, shares, strict=True)
        if share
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


def _whole(groups: list[Cores], ranks: int, least: int) -> list[Cores]:
    """Runs of whole groups. Spare groups are spread, as long as every run keeps `least` cores."""
    shortest = _runs(groups, least)[:ranks]
    extras = even_sizes(len(groups) - sum(shortest), ranks)
    spread = [flat(run) for run in cut(groups, map(sum, zip(shortest, extras, strict=True)))]
    if min(map(len, spread)) >= least:
        return spread
    return [flat(run) for run in cut(groups, [*shortest[:-1], len(groups)])]


def _bundles(groups: list[Cores], size: int, slack: int) -> list[Cores]:
    """Consecutive groups, joined until the cores that whole ranks leave over can be spared."""
    bundles: list[Cores] = [[]]
    for group in groups:
        bundles[-1] += group
        if len(bundles[-1]) >= size and len(bundles[-1]) % size <= slack:
            slack -= len(bundles[-1]) % size
            bundles.append([])
    if len(bundles) > 1 and len(bundles[-1]) < size:
        bundles[-2:] = [flat(bundles[-2:])]
    return bundles


def _evenly(layout: Layout, cores: Cores, ranks: int) -> list[Cores]:
    """Fast cores are shared out as evenly as all cores, since the slowest rank sets the pace."""
    big = [core for core in cores if not layout.cores[core].little]
    little = [core for core in cores if layout.cores[core].little]
    # The ranks with one fast core fewer are the first to get one slow core more.
    fast = cut(big, even_sizes(len(big), ranks))
    slow = cut(little, even_sizes(len(little), ranks)[::-1])
    return [sorted(pair[0] + pair[1]) for pair in zip(fast, slow, strict=True)]
