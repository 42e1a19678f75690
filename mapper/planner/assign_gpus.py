"""Rule 2: every rank has a GPU, every GPU is used, and shares differ by at most one."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from rankpin.common.errors import RankpinError
from rankpin.common.formatting import counted
from rankpin.common.grouping import apportion, flat, grouped, in_blocks
from rankpin.mapper.node import Gpu
from rankpin.mapper.planner.node_index import GpuLocality, NodeIndex, RankGpus, cores_of, domains_of
from rankpin.mapper.request import Request

# From the top down: what tells localities apart at each level.
_LEVELS: tuple[Callable[[GpuLocality], Hashable], ...] = (
    lambda locality: locality.packages,
    lambda locality: locality.domains,
    lambda locality: locality,
)


def assign_gpus(index: NodeIndex, request: Request, ranks: int) -> list[RankGpus]:
    gpus, each = index.node.gpus, request.gpus_per_rank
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
        return [(gpu,) for gpu, count in _ranks_per_gpu(index, ranks).items() for _ in range(count)]
    parts = _partition(index, index.in_tree_order(gpus), ranks, len(gpus) // ranks)
    return [tuple(_closest_first(index, part)[:each] if each else part) for part in parts]


def _ranks_per_gpu(index: NodeIndex, ranks: int) -> dict[Gpu, int]:
    """Ranks that do not divide evenly go, one by one, where the most cores per rank remain."""
    gpus = index.node.gpus
    base, extra = divmod(ranks, len(gpus))
    counts = dict.fromkeys(gpus, base)
    waiting = grouped(gpus, index.locality)
    gpu_domains = domains_of(waiting)
    capacity = {at: _capacity(index, [at], gpu_domains) for at in waiting}
    ancestors = {at: list(enumerate(level(at) for level in _LEVELS)) for at in waiting}
    load = Counter(above for gpu in gpus for above in ancestors[index.locality(gpu)] * base)

    def cores_per_rank(locality: GpuLocality) -> tuple[float, ...]:
        levels = zip(capacity[locality], ancestors[locality], strict=True)
        package, domains, local = (cores / (load[above] + 1) for cores, above in levels)
        return min(package, domains), package, domains, local

    for _ in range(extra):
        locality = max((at for at in waiting if waiting[at]), key=cores_per_rank)
        counts[waiting[locality].pop(0)] += 1
        load.update(ancestors[locality])
    return counts


def _capacity(
    index: NodeIndex, localities: Sequence[GpuLocality], gpu_domains: set[int]
) -> tuple[int, int, int]:
    """The cores that the ranks of these localities could have, at each of the levels."""
    packages = {package for locality in localities for package in locality.packages}
    in_packages = flat(index.packages.get(package, ()) for package in packages)
    barred = gpu_domains - domains_of(localities)
    in_domains = [core for core in in_packages if index.domain_of(core) not in barred]
    return len(in_packages), len(in_domains), len(cores_of(localities))


def _partition(
    index: NodeIndex, gpus: list[Gpu], ranks: int, size: int, depth: int = 0
) -> list[list[Gpu]]:
    """`size` GPUs for each rank or one more, across as few packages, then domains, as possible."""
    if depth == len(_LEVELS) or ranks == 1:
        return in_blocks(gpus, ranks)
    by_level = grouped(gpus, lambda gpu: _LEVELS[depth](index.locality(gpu)))
    groups = _merged(index, list(by_level.values()), ranks, size)
    gpu_domains = domains_of(index.localities(index.node.gpus))
    weights = [_capacity(index, index.localities(group), gpu_domains)[depth] for group in groups]
    counts = apportion(ranks, weights, [_rank_bounds(group, size) for group in groups])
    return flat(
        _partition(index, group, count, size, depth + 1)
        for group, count in zip(groups, counts, strict=True)
    )


def _rank_bounds(gpus: list[Gpu], size: int) -> tuple[int, int]:
    return -(-len(gpus) // (size + 1)), len(gpus) // size


def _merged(index: NodeIndex, groups: list[list[Gpu]], ranks: int, size: int) -> list[list[Gpu]]:
    """Join groups until each divides between whole ranks, and those come to `ranks` in all."""

    def extent(group: list[Gpu]) -> tuple[int, int]:
        return len(group), sum(len(locality.cores) for locality in index.localities(group))

    while len(groups) > 1:
        bounds = [_rank_bounds(group, size) for group in groups]
        least, most = map(sum, zip(*bounds, strict=True))
        indivisible = [number for number, (low, high) in enumerate(bounds) if low > high]
        if not indivisible and least <= ranks <= most:
            break
        by_size = sorted(range(len(groups)), key=lambda number: extent(groups[number]))
        first, second = sorted(list(dict.fromkeys(indivisible + by_size))[:2])
        groups[first] = groups[first] + groups.pop(second)
    return groups


def _closest_first(index: NodeIndex, gpus: list[Gpu]) -> list[Gpu]:
    """Those of the package that has most of them, and in it those of the domain that has most."""
    packages = Counter(index.locality(gpu).packages for gpu in gpus)
    domains = Counter(index.locality(gpu).domains for gpu in gpus)

    def isolation(gpu: Gpu) -> tuple[bool, int, int]:
        locality = index.locality(gpu)
        return not locality.cores, -packages[locality.packages], -domains[locality.domains]

    by_domain = grouped(sorted(gpus, key=lambda g: g.index), lambda g: index.locality(g).domains)
    return sorted(flat(by_domain.values()), key=isolation)
