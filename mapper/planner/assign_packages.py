"""Which package each rank sits in. A rank spans packages only when it holds them whole."""

import heapq
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rankpin.common.grouping import flat, grouped, in_turns
from rankpin.mapper.planner.layout import Hand, Layout, cores_of, domains_of


@dataclass(eq=False)
class Table:
    """Cores, and the ranks that share them out."""

    cores: list[int]
    ranks: list[int] = field(default_factory=list)
    spare: list[list[int]] = field(default_factory=list)  # empty packages that a lone rank may add


class _Wish(NamedTuple):
    """Where a rank wants to sit. Wishes are served in the order of these fields."""

    homeless: bool  # no core beside its GPUs can be used, so it has the least to lose
    choices: int  # how many packages would do
    surplus: bool  # its GPUs' other ranks fill their place, so it is the one to leave a full table
    packages: tuple[int, ...]  # each as often as the rank has a GPU there


# How a rank that has a choice ranks a package: by the cores it would have there, by whether it
# would be alone, and by how many of its GPUs are there. Each is the best on some nodes.
Taste = Callable[[float, bool, int], tuple[float, ...]]
TASTES: tuple[Taste, ...] = (
    lambda cores, alone, gpus: (-cores, -alone, -gpus),
    lambda cores, alone, gpus: (-cores, -alone),
    lambda cores, alone, gpus: (-alone, -cores),
)


def seat(layout: Layout, hands: Sequence[Hand], least: int, taste: Taste) -> list[Table]:
    """Every rank at a table that has at least `least` cores for each of its ranks."""
    tables = {package: Table(list(cores)) for package, cores in layout.packages.items()}
    if sum(len(table.cores) // least for table in tables.values()) < len(hands):
        return [Table(list(range(len(layout.cores))), list(range(len(hands))))]

    def fill(ranks: list[int], choices: dict[int, tuple[int, int]]) -> list[int]:
        """Seat `ranks` in packages of a given (distance, GPU count); return those left standing."""

        def bid(package: int) -> tuple[bool, int, tuple[float, ...], int]:
            table, (distance, gpus) = tables[package], choices[package]
            cores = len(table.cores) / (len(table.ranks) + 1)
            return cores < least, distance, taste(cores, not table.ranks, gpus), package

        bids = sorted(map(bid, choices))
        for seated, rank in enumerate(ranks):
            if not bids or bids[0][0]:
                return ranks[seated:]
            tables[bids[0][-1]].ranks.append(rank)
            heapq.heapreplace(bids, bid(bids[0][-1]))
        return []

    standing = []
    fullness = crowding(layout, hands)
    wishes = [_wish(layout, hand, fullness[rank] * least > 1) for rank, hand in enumerate(hands)]
    parties = grouped(range(len(hands)), wishes.__getitem__)
    for wish in sorted(parties, key=lambda wish: (wish.homeless, wish.choices, wish.surplus)):
        party = sorted(parties[wish], key=fullness.__getitem__)
        standing += fill(party, {p: (0, count) for p, count in Counter(wish.packages).items()})
    for homes, party in grouped(standing, lambda rank: layout.homes(hands[rank])).items():
        near = domains_of(homes)
        fill(party, {p: (_distance(layout, near, t.cores), 0) for p, t in tables.items()})
    _hand_out_empty_packages(layout, tables, [wish.packages for wish in wishes])
    return [table for table in tables.values() if table.ranks]


def _wish(layout: Layout, hand: Hand, surplus: bool) -> _Wish:
    homes = [layout.home(gpu) for gpu in hand]
    reachable = [home for home in homes if home.cores]
    packages = [p for home in reachable or homes for p in home.packages if p in layout.packages]
    return _Wish(not reachable, len(set(packages)), surplus, tuple(packages))


def crowding(layout: Layout, hands: Sequence[Hand]) -> dict[int, float]:
    """For each rank, the ranks per core beside its GPUs once it has arrived.

    Ranks with a narrower place arrive first, and the GPUs of one place take turns.
    """
    parties = grouped(range(len(hands)), lambda rank: frozenset(layout.homes(hands[rank])))
    places = [(cores_of(homes), ranks) for homes, ranks in parties.items()]
    fullness: dict[int, float] = {}
    taken: set[int] = set()
    for place, ranks in sorted(places, key=lambda pair: len(pair[0])):
        earlier = len(place & taken)
        taken.update(sorted(place - taken)[: len(ranks)])
        room = len(place) or 0.5  # without a core, even the first rank is one too many
        turns = in_turns(grouped(ranks, hands.__getitem__).values())
        fullness.update((rank, count / room) for count, rank in enumerate(turns, earlier + 1))
    return fullness


def _distance(layout: Layout, domains: set[int], cores: list[int]) -> int:
    return layout.node.remoteness(domains, set(map(layout.domain_of, cores)))[0]


def _hand_out_empty_packages(
    layout: Layout, tables: dict[int, Table], wishes: list[tuple[int, ...]]
) -> None:
    lone = {package: table for package, table in tables.items() if len(table.ranks) == 1}
    empty = [package for package, table in tables.items() if not table.ranks]
    if not lone:
        return

    def size(package: int) -> int:
        return len(lone[package].cores) + len(flat(lone[package].spare))

    wanted = {package for table in lone.values() for package in wishes[table.ranks[0]]}
    for package in sorted(empty, key=lambda p: (p not in wanted, -len(tables[p].cores))):
        cores = tables[package].cores
        if owners := [p for p, table in lone.items() if package in wishes[table.ranks[0]]]:
            owner = lone[min(owners, key=size)]
            owner.cores = sorted(owner.cores + cores)
        else:
            domains = set(map(layout.domain_of, cores))
            taker = min(
                lone,
                key=lambda p: (
                    size(p),
                    _distance(layout, domains, lone[p].cores),
                    abs(p - package),
                ),
            )
            lone[taker].spare.append(cores)
