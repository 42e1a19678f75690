"""Rules 4 and 5: the cores of one table, shared between its GPUs' ranks.

Ranks whose GPUs hang from the same place form a team. Teams claim cores in widening circles: that
place, its NUMA domain, the domains without a GPU, and only if that is too little, the rest.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from rankpin.common.grouping import grouped, largest
from rankpin.mapper.planner.assign_packages import Table
from rankpin.mapper.planner.layout import Hand, Home, Layout, cores_of, domains_of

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
        self.coveted = Counter(core for homes in parties for home in homes for core in home.cores)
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
        for circle in (_HOME, _DOMAIN, _NEIGHBOURS):
            self._hand_out(claims, circle)
        return {team: sorted(cores) for team, cores in claims.items()}

    def _homes(self, hand: Hand) -> tuple[Home, ...]:
        """Those at this table. A rank without one is at home anywhere on it."""
        homes = self.layout.homes(hand)
        return tuple(home for home in homes if not self.domains.keys().isdisjoint(home.domains))

    def _team(self, homes: tuple[Home, ...], ranks: list[int]) -> Team:
        own = domains_of(homes)
        near = cores_of(homes)

        def appeal(domain: int) -> tuple[int, tuple[int, bool]]:
            return self.demand[domain], self.layout.node.remoteness(own, [domain])

        circles: list[list[int]] = [[], [], [], []]
        for domain in sorted(self.domains, key=appeal):
            if domain in own:
                for core in self.domains[domain]:
                    circles[_HOME if core in near else _DOMAIN].append(core)
            else:
                taken = self.demand[domain] and homes
                circles[_ANYWHERE if taken else _NEIGHBOURS] += self.domains[domain]
        circles[_HOME].sort(key=self.coveted.__getitem__)  # a wide home may hold narrower ones
        return Team(ranks, frozenset(circles[_HOME]), circles)

    def _claim(self, size: int, widest: int) -> Claims | None:
        claims: Claims = {team: [] for team in self.teams}
        free = set(self.table.cores)
        # One core for each rank comes first, or a large claim could crowd a team out of its home.
        for circle, each in [(_HOME, 1), *((circle, size) for circle in range(widest + 1))]:
            entered: set[int] = set()
            for team, cores in claims.items():
                if (wanted := each * len(team.ranks) - len(cores)) <= 0:
                    continue
                found = [core for core in team.circles[circle] if core in free]
                if circle >= _NEIGHBOURS:  # a domain to itself, if one is left
                    found.sort(key=lambda core: self.layout.domain_of(core) in entered)
                cores += found[:wanted]
                free.difference_update(found[:wanted])
                entered.update(map(self.layout.domain_of, found[:wanted]))
        enough = all(len(cores) >= size * len(team.ranks) for team, cores in claims.items())
        return claims if enough else None

    def _hand_out(self, claims: Claims, circle: int) -> None:
        """What is left of each L3 goes to a team that is there already, or else to the poorest."""
        layout = self.layout
        free = set(self.table.cores).difference(*claims.values())
        entered = {team: set(map(layout.domain_of, cores)) for team, cores in claims.items()}
        last_in = {layout.l3_of(core): team for team, cores in claims.items() for core in cores}
        takers: dict[int, list[Team]] = defaultdict(list)
        for team, domains in entered.items():
            # Rule 6: ranks that each fit one domain are not spread over another for nothing.
            roams = circle != _NEIGHBOURS or not team.home or len(domains) > len(team.ranks)
            for core in free.intersection(team.circles[circle]):
                if roams or layout.domain_of(core) in domains:
                    takers[core].append(team)

        def need(l3: tuple[int, int | None], team: Team) -> tuple[bool, bool, float]:
            wealth = len(claims[team]) / len(team.ranks)
            return last_in.get(l3) is not team, l3[0] not in entered[team], wealth

        pieces = grouped(sorted(takers), lambda core: (layout.l3_of(core), tuple(takers[core])))
        for (l3, teams), piece in pieces.items():
            team = min(teams, key=functools.partial(need, l3))
            claims[team] += piece
            entered[team].add(l3[0])
