"""Rules 4 and 5: a package's cores, divided between the ranks of its GPUs.

Ranks whose GPUs have the same locality form a group. Groups take cores in tiers: the GPUs' local
cores, the rest of their NUMA domains, the domains without a GPU and, as a last resort, the rest.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from rankpin.common.grouping import grouped, largest
from rankpin.mapper.planner.assign_packages import PackageGroup
from rankpin.mapper.planner.node_index import (
    Cores,
    GpuLocality,
    NodeIndex,
    RankGpus,
    cores_of,
    domains_of,
)

_LOCAL, _DOMAIN, _NEIGHBOURS, _ANYWHERE = range(4)


@dataclass(eq=False)
class RankGroup:
    ranks: list[int]
    local: frozenset[int]  # the cores beside its GPUs
    tiers: list[Cores]  # the cores that each tier adds, the best first


GroupCores = dict[RankGroup, Cores]


class CoreAllocator:
    def __init__(self, index: NodeIndex, gpus: Sequence[RankGpus], package: PackageGroup) -> None:
        self.index, self.package = index, package
        self.domains = grouped(package.cores, index.domain_of)
        alike = grouped(sorted(package.ranks), lambda rank: self._localities(gpus[rank]))
        self.domain_demand = Counter(domain for each in alike for domain in domains_of(each))
        self.core_demand = Counter(core for each in alike for at in each for core in at.cores)
        self.groups = [self._group(localities, ranks) for localities, ranks in alike.items()]
        self.groups.sort(key=lambda g: (not g.local, len(g.local), min(g.local, default=0)))

    def best_size(self) -> int:
        """The most cores that every rank can have without entering another GPU's domain."""
        most = len(self.package.cores) // len(self.package.ranks)
        return largest(0, most, lambda size: self._reserve(size, _NEIGHBOURS) is not None)

    def allocate(self, size: int) -> GroupCores:
        """At least `size` cores for each rank, and then whatever costs no locality."""
        held = self._reserve(size, _ANYWHERE)
        assert held is not None, "a package gets no more ranks than it has cores for"
        for tier in (_LOCAL, _DOMAIN, _NEIGHBOURS):
            self._add_leftovers(held, tier)
        return {group: sorted(cores) for group, cores in held.items()}

    def _localities(self, gpus: RankGpus) -> tuple[GpuLocality, ...]:
        """Those in this package. For a rank without one, all of the package's cores are alike."""
        localities = self.index.localities(gpus)
        return tuple(at for at in localities if not self.domains.keys().isdisjoint(at.domains))

    def _group(self, localities: tuple[GpuLocality, ...], ranks: list[int]) -> RankGroup:
        own, local = domains_of(localities), cores_of(localities)

        def preference(domain: int) -> tuple[int, tuple[int, bool]]:
            return self.domain_demand[domain], self.index.node.remoteness(own, [domain])

        tiers: list[Cores] = [[], [], [], []]
        for domain in sorted(self.domains, key=preference):
            if domain in own:
                for core in self.domains[domain]:
                    tiers[_LOCAL if core in local else _DOMAIN].append(core)
            elif localities and self.domain_demand[domain]:
                tiers[_ANYWHERE] += self.domains[domain]
            else:
                tiers[_NEIGHBOURS] += self.domains[domain]
        tiers[_LOCAL].sort(key=self.core_demand.__getitem__)  # a wide locality may hold narrow ones
        return RankGroup(ranks, frozenset(tiers[_LOCAL]), tiers)

    def _reserve(self, size: int, last_tier: int) -> GroupCores | None:
        """`size` cores for each rank, or None if the tiers up to `last_tier` have too few."""
        held: GroupCores = {group: [] for group in self.groups}
        free = set(self.package.cores)
        # One core for each rank comes first, or one group could take all of another's local cores.
        for tier, each in [(_LOCAL, 1), *((tier, size) for tier in range(last_tier + 1))]:
            entered: set[int] = set()
            for group, cores in held.items():
                if (wanted := each * len(group.ranks) - len(cores)) <= 0:
                    continue
                found = [core for core in group.tiers[tier] if core in free]
                if tier >= _NEIGHBOURS:  # a domain to itself, if one is left
                    found.sort(key=lambda core: self.index.domain_of(core) in entered)
                cores += found[:wanted]
                free.difference_update(found[:wanted])
                entered.update(map(self.index.domain_of, found[:wanted]))
        enough = all(len(cores) >= size * len(group.ranks) for group, cores in held.items())
        return held if enough else None

    def _add_leftovers(self, held: GroupCores, tier: int) -> None:
        """What is left of each L3 goes to a group that is in it, or else to the smallest ranks."""
        index = self.index
        free = set(self.package.cores).difference(*held.values())
        entered = {group: set(map(index.domain_of, cores)) for group, cores in held.items()}
        last_in = {index.l3_of(core): group for group, cores in held.items() for core in cores}
        takers: dict[int, list[RankGroup]] = defaultdict(list)
        for group, domains in entered.items():
            # Rule 6: ranks that each fit one domain are not spread over another for nothing.
            may_spread = tier != _NEIGHBOURS or not group.local or len(domains) > len(group.ranks)
            for core in free.intersection(group.tiers[tier]):
                if may_spread or index.domain_of(core) in domains:
                    takers[core].append(group)

        def priority(l3: tuple[int, int | None], group: RankGroup) -> tuple[bool, bool, float]:
            cores_per_rank = len(held[group]) / len(group.ranks)
            return last_in.get(l3) is not group, l3[0] not in entered[group], cores_per_rank

        pieces = grouped(sorted(takers), lambda core: (index.l3_of(core), tuple(takers[core])))
        for (l3, groups), piece in pieces.items():
            group = min(groups, key=functools.partial(priority, l3))
            held[group] += piece
            entered[group].add(l3[0])
