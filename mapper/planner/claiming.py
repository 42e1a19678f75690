"""Rules 4 and 5: the cores of one table, shared between its GPUs' ranks.

Ranks whose GPUs hang from the same place form a team. Teams claim cores in widening circles: that
place, its NUMA domain, the domains without a GPU, and only if that is too little, the rest.
"""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from rankpin.mapper.grouping import flat, grouped, largest
from rankpin.mapper.planner.layout import Hand, Home, Layout, domains_of
from rankpin.mapper.planner.seating import Table

_HOME, _DOMAIN, _NEIGHBOURS, _ANYWHERE = range(4)


@dataclass(eq=False)
class Team:
    ranks: list[int]
    home: frozenset[int]
    circles: list[list[int]]  # the cores that each circle adds, the best first


Claims = dict[Team, list[int]]


class Contest:
    def __init__(self, layout: Layout, hands: Sequence[Hand], table: Table) -> None:
        self.layout, self.table = layout, table
        self.domains = grouped(table.cores, layout.domain_of)
        parties = grouped(sorted(table.ranks), lambda rank: self._homes(hands[rank]))
        self.demand = Counter(domain for homes in parties for domain in domains_of(homes))
        teams = [self._team(homes, ranks) for homes, ranks in parties.items()]
        self.teams = sorted(teams, key=lambda t: (not t.home, len(t.home), min(t.home, default=0)))

    def best_size(self) -> int:
        """The most cores that every rank can have without entering another GPU's domain."""
        most = len(self.table.cores) // len(self.table.ranks)
        return largest(0, most, lambda size: self._claim(size, _NEIGHBOURS) is not None)

    def settle(self, size: int) -> Claims:
        """At least `size` cores for each rank, and then whatever costs no locality."""
        claims = self._claim(size, _ANYWHERE)
        assert claims is not None, "a table seats no more ranks than it has cores for"
        free = set(self.table.cores).difference(*claims.values())
        for circle in (_HOME, _DOMAIN, _NEIGHBOURS):
            self._hand_out(claims, free, circle)
        return {team: sorted(cores) for team, cores in claims.items()}

    def _homes(self, hand: Hand) -> tuple[Home, ...]:
        """Those at this table. A rank without one is at home anywhere on it."""
        homes = self.layout.homes(hand)
        return tuple(home for home in homes if not self.domains.keys().isdisjoint(home.domains))

    def _team(self, homes: tuple[Home, ...], ranks: list[int]) -> Team:
        own = domains_of(homes)
        near = frozenset().union(*(home.cores for home in homes))

        def appeal(domain: int) -> tuple[int, int]:
            return self.demand[domain], self.layout.node.separation(own, [domain])

        circles: list[list[int]] = [[], [], [], []]
        for domain in sorted(self.domains, key=appeal):
            if domain in own:
                for core in self.domains[domain]:
                    circles[_HOME if core in near else _DOMAIN].append(core)
            else:
                taken = self.demand[domain] and homes
                circles[_ANYWHERE if taken else _NEIGHBOURS] += self.domains[domain]
        return Team(ranks, frozenset(circles[_HOME]), circles)

    def _claim(self, size: int, widest: int) -> Claims | None:
        claims: Claims = {team: [] for team in self.teams}
        free = set(self.table.cores)
        # One core for each rank comes first, or a large claim could crowd a team out of its home.
        for circle, each in [(_HOME, 1), *((circle, size) for circle in range(widest + 1))]:
            for team, cores in claims.items():
                wanted = max(0, each * len(team.ranks) - len(cores))
                found = list(
                    itertools.islice(filter(free.__contains__, team.circles[circle]), wanted)
                )
                cores += found
                free.difference_update(found)
        enough = all(len(cores) >= size * len(team.ranks) for team, cores in claims.items())
        return claims if enough else None

    def _hand_out(self, claims: Claims, free: set[int], circle: int) -> None:
        """Each unclaimed piece of an L3 goes to the poorest team that has it in this circle."""
        reach = {team: set(team.circles[circle]) & free for team in claims}
        entered = {team: set(map(self.layout.domain_of, cores)) for team, cores in claims.items()}

        def may_enter(team: Team, domain: int) -> bool:
            # Rule 6: ranks that fit their GPU's domain are not spread over another for nothing.
            return (
                circle != _NEIGHBOURS
                or not team.home
                or domain in entered[team]
                or (len(entered[team]) > len(team.ranks))
            )

        def takers(core: int) -> tuple[Team, ...]:
            domain = self.layout.domain_of(core)
            return tuple(t for t in claims if core in reach[t] and may_enter(t, domain))

        pieces = grouped(
            sorted(set(flat(reach.values()))), lambda c: (self.layout.l3_of(c), takers(c))
        )
        for ((domain, _), teams), piece in pieces.items():
            if teams:
                team = min(
                    teams, key=lambda t: (domain not in entered[t], len(claims[t]) / len(t.ranks))
                )
                claims[team] += piece
                entered[team].add(domain)
                free.difference_update(piece)
