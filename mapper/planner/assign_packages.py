"""Which package (socket) each rank runs in. A rank spans packages only when it holds them whole."""

import heapq
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rankpin.common.grouping import flat, grouped, round_robin
from rankpin.mapper.planner.node_index import Cores, NodeIndex, RankGpus, cores_of, domains_of


@dataclass(eq=False)
class PackageGroup:
    """The cores of a package, or of several, and the ranks that divide them."""

    cores: Cores
    ranks: list[int] = field(default_factory=list)
    spare: list[Cores] = field(default_factory=list)  # empty packages that a lone rank may add


class _Preference(NamedTuple):
    """The packages that suit a rank. Ranks are assigned in the order of the first three fields."""

    no_local_cores: bool  # no core beside its GPUs can be used, so it has the least to lose
    choices: int  # how many packages would do
    overflows: bool  # other ranks fill its GPUs' cores, so it moves if the package is full
    packages: tuple[int, ...]  # each as often as the rank has a GPU there


# Orders the packages that suit a rank: by the cores it would have there, by whether it would be
# alone, and by how many of its GPUs are there. Each of the three is the best on some nodes.
TieBreak = Callable[[float, bool, int], tuple[float, ...]]
TIE_BREAKS: tuple[TieBreak, ...] = (
    lambda cores, alone, gpus: (-cores, not alone, -gpus),
    lambda cores, alone, gpus: (-cores, not alone),
    lambda cores, alone, gpus: (not alone, -cores),
)


def assign_packages(
    index: NodeIndex, gpus: Sequence[RankGpus], least: int, tie_break: TieBreak
) -> list[PackageGroup]:
    """Every rank in a group that has at least `least` cores for each of its ranks."""
    groups = {package: PackageGroup(list(cores)) for package, cores in index.packages.items()}
    everyone = range(len(gpus))
    if sum(len(group.cores) // least for group in groups.values()) < len(gpus):
        return [PackageGroup(list(range(len(index.cores))), list(everyone))]

    def fill(ranks: list[int], choices: dict[int, tuple[int, int]]) -> list[int]:
        """Put `ranks` in packages of a given (distance, GPU count). Returns those left over."""

        def cost(package: int) -> tuple[bool, int, tuple[float, ...], int]:
            group, (distance, gpu_count) = groups[package], choices[package]
            cores = len(group.cores) / (len(group.ranks) + 1)
            return cores < least, distance, tie_break(cores, not group.ranks, gpu_count), package

        heap = sorted(map(cost, choices))
        if not heap:
            return ranks
        for assigned, rank in enumerate(ranks):
            full, _, _, package = heap[0]
            if full:
                return ranks[assigned:]
            groups[package].ranks.append(rank)
            heapq.heapreplace(heap, cost(package))
        return []

    left_over = []
    load = local_load(index, gpus)
    preferences = [_preference(index, gpus[rank], load[rank] * least > 1) for rank in everyone]
    alike = grouped(everyone, preferences.__getitem__)
    for wanted in sorted(alike, key=lambda p: (p.no_local_cores, p.choices, p.overflows)):
        ranks = sorted(alike[wanted], key=load.__getitem__)
        left_over += fill(ranks, {p: (0, count) for p, count in Counter(wanted.packages).items()})
    for localities, ranks in grouped(left_over, lambda rank: index.localities(gpus[rank])).items():
        near = domains_of(localities)
        fill(ranks, {p: (_distance(index, near, group.cores), 0) for p, group in groups.items()})
    _assign_empty_packages(index, groups, [wanted.packages for wanted in preferences])
    return [group for group in groups.values() if group.ranks]


def _preference(index: NodeIndex, gpus: RankGpus, overflows: bool) -> _Preference:
    localities = [index.locality(gpu) for gpu in gpus]
    usable = [locality for locality in localities if locality.cores]
    packages = [p for at in usable or localities for p in at.packages if p in index.packages]
    return _Preference(not usable, len(set(packages)), overflows, tuple(packages))


def local_load(index: NodeIndex, gpus: Sequence[RankGpus]) -> dict[int, float]:
    """For each rank, the ranks per core beside its GPUs, counting it and those placed before it.

    Ranks with fewer local cores are placed first, and the GPUs of one locality take turns.
    """
    alike = grouped(range(len(gpus)), lambda rank: frozenset(index.localities(gpus[rank])))
    groups = [(cores_of(localities), ranks) for localities, ranks in alike.items()]
    load: dict[int, float] = {}
    taken: set[int] = set()
    for local, ranks in sorted(groups, key=lambda pair: len(pair[0])):
        earlier = len(local & taken)
        taken.update(sorted(local - taken)[: len(ranks)])
        capacity = len(local) or 0.5  # without a core, even the first rank is one too many
        turns = round_robin(grouped(ranks, gpus.__getitem__).values())
        load.update((rank, count / capacity) for count, rank in enumerate(turns, earlier + 1))
    return load


def _distance(index: NodeIndex, domains: set[int], cores: Cores) -> int:
    return index.node.remoteness(domains, set(map(index.domain_of, cores)))[0]


def _assign_empty_packages(
    index: NodeIndex, groups: dict[int, PackageGroup], preferred: list[tuple[int, ...]]
) -> None:
    """To ranks that are alone in a package: outright if they have a GPU there, else as spares."""
    lone = {package: group for package, group in groups.items() if len(group.ranks) == 1}
    empty = [package for package, group in groups.items() if not group.ranks]
    if not lone:
        return

    def size(package: int) -> int:
        return len(lone[package].cores) + len(flat(lone[package].spare))

    wanted = {package for group in lone.values() for package in preferred[group.ranks[0]]}
    for package in sorted(empty, key=lambda p: (p not in wanted, -len(groups[p].cores))):
        cores = groups[package].cores
        if owners := [p for p, group in lone.items() if package in preferred[group.ranks[0]]]:
            owner = lone[min(owners, key=size)]
            owner.cores = sorted(owner.cores + cores)
        else:
            domains = set(map(index.domain_of, cores))
            distance = {p: _distance(index, domains, group.cores) for p, group in lone.items()}
            taker = min(lone, key=lambda p: (size(p), distance[p], abs(p - package)))
            lone[taker].spare.append(cores)
