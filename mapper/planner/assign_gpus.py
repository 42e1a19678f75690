"""Rule 2: every rank has a GPU, every GPU is used, and shares differ by at most one."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from rankpin.common.errors import RankpinError
from rankpin.common.formatting import counted
from rankpin.common.grouping import apportion, deal, flat, grouped
from rankpin.mapper.node import Gpu
from rankpin.mapper.planner.layout import Hand, Home, Layout, cores_of, domains_of
from rankpin.mapper.request import Request

# From the top down: what tells homes apart at each level.
_LEVELS: tuple[Callable[[Home], Hashable], ...] = (
    lambda home: home.packages,
    lambda home: home.domains,
    lambda home: home,
)


def deal_gpus(layout: Layout, request: Request, ranks: int) -> list[Hand]:
    gpus, each = layout.node.gpus, request.gpus_per_rank
    if each and each * ranks > len(gpus):
        limits = {"-n": len(gpus) // each, "--gpus-per-rank": len(gpus) // ranks}
        fits = [f"{option} {most}" for option, most in limits.items() if most]
        raise RankpinError(
            f"--gpus-per-rank {each} for {counted(ranks, 'rank')} needs"
            f" {counted(each * ranks, 'GPU')}, but there are {len(gpus)}; use"
            f" {' or '.join([*fits, 'no --gpus-per-rank'])}"
        )
    if not gpus or each == 0:
        return [()] * ranks
    if request.all_gpus_visible:  # the program takes device `local rank`, modulo their number
        width = each or 1
        return [gpus[rank * width % len(gpus) :][:width] for rank in range(ranks)]
    if ranks >= len(gpus):
        return [(gpu,) for gpu, count in _tenants(layout, ranks).items() for _ in range(count)]
    hands = _hands(layout, layout.in_tree_order(gpus), ranks, len(gpus) // ranks)
    return [tuple(_closest(layout, hand)[:each] if each else hand) for hand in hands]


def _tenants(layout: Layout, ranks: int) -> dict[Gpu, int]:
    """Ranks for each GPU. Those left over go, one by one, where they leave the most cores."""
    gpus = layout.node.gpus
    base, extra = divmod(ranks, len(gpus))
    counts = dict.fromkeys(gpus, base)
    waiting = grouped(gpus, layout.home)
    occupied = domains_of(waiting)
    room = {home: _room(layout, [home], occupied) for home in waiting}
    places = {home: list(enumerate(level(home) for level in _LEVELS)) for home in waiting}
    load = Counter(place for gpu in gpus for place in places[layout.home(gpu)] * base)

    def prospect(home: Home) -> tuple[float, ...]:
        ratios = [size / (load[at] + 1) for size, at in zip(room[home], places[home], strict=True)]
        return min(ratios[:2]), *ratios

    for _ in range(extra):
        home = max((home for home in waiting if waiting[home]), key=prospect)
        counts[waiting[home].pop(0)] += 1
        load.update(places[home])
    return counts


def _room(layout: Layout, homes: Sequence[Home], occupied: set[int]) -> tuple[int, int, int]:
    """The cores that ranks of these homes could have, at each of the levels."""
    packages = {package for home in homes for package in home.packages}
    around = flat(layout.packages.get(package, ()) for package in packages)
    barred = occupied - domains_of(homes)
    reach = sum(layout.domain_of(core) not in barred for core in around)
    return len(around), reach, len(cores_of(homes))


def _hands(
    layout: Layout, gpus: list[Gpu], ranks: int, size: int, depth: int = 0
) -> list[list[Gpu]]:
    """Hands of `size` or one more, which cross as few packages, then domains, as they can."""
    if depth == len(_LEVELS) or ranks == 1:
        return deal(gpus, ranks)
    groups = grouped(gpus, lambda gpu: _LEVELS[depth](layout.home(gpu)))
    bundles = _bundles(layout, list(groups.values()), ranks, size)
    occupied = domains_of(layout.homes(layout.node.gpus))
    weights = [_room(layout, layout.homes(tuple(bundle)), occupied)[depth] for bundle in bundles]
    shares = apportion(ranks, weights, [_rank_bounds(bundle, size) for bundle in bundles])
    return flat(
        _hands(layout, bundle, share, size, depth + 1)
        for bundle, share in zip(bundles, shares, strict=True)
    )


def _rank_bounds(gpus: list[Gpu], size: int) -> tuple[int, int]:
    return -(-len(gpus) // (size + 1)), len(gpus) // size


def _bundles(layout: Layout, groups: list[list[Gpu]], ranks: int, size: int) -> list[list[Gpu]]:
    """Join groups until each divides into whole hands, and those come to `ranks` in all."""

    def stock(group: list[Gpu]) -> tuple[int, int]:
        return len(group), sum(len(home.cores) for home in layout.homes(tuple(group)))

    while len(groups) > 1:
        bounds = [_rank_bounds(group, size) for group in groups]
        least, most = map(sum, zip(*bounds, strict=True))
        misfits = [index for index, (low, high) in enumerate(bounds) if low > high]
        if not misfits and least <= ranks <= most:
            break
        by_size = sorted(range(len(groups)), key=lambda index: stock(groups[index]))
        first, second = sorted(list(dict.fromkeys(misfits + by_size))[:2])
        groups[first] = groups[first] + groups.pop(second)
    return groups


def _closest(layout: Layout, hand: list[Gpu]) -> list[Gpu]:
    """Those of the best-stocked package first, and in it those of the best-stocked domain."""
    homes = list(map(layout.home, hand))
    packages, domains = Counter(h.packages for h in homes), Counter(h.domains for h in homes)

    def company(gpu: Gpu) -> tuple[bool, int, int]:
        home = layout.home(gpu)
        return not home.cores, -packages[home.packages], -domains[home.domains]

    by_index = sorted(hand, key=lambda gpu: gpu.index)
    return sorted(flat(grouped(by_index, lambda g: layout.home(g).domains).values()), key=company)
