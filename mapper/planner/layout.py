"""A node as the planner sees it. A core is its position in `Node.cores`, so neighbours are next."""

from collections.abc import Iterable
from dataclasses import dataclass

from rankpin.common.grouping import grouped
from rankpin.mapper.node import Gpu, Node

Hand = tuple[Gpu, ...]  # one rank's GPUs


@dataclass(frozen=True)
class Share:
    """What a policy decides for one rank. The rest of its plan follows from this."""

    cpus: tuple[int, ...]
    gpus: Hand
    threads: int


@dataclass(frozen=True, eq=False)
class Home:
    """Where a GPU is attached, which is known even if the job has no core there.

    All of it is empty where the topology does not say, so that such a GPU draws no rank anywhere.
    """

    cores: frozenset[int]
    domains: tuple[int, ...]
    packages: tuple[int, ...]


class Layout:
    def __init__(self, node: Node) -> None:
        self.node = node
        self.cores = node.cores
        everything = range(len(node.cores))
        self.packages = grouped(everything, self.package_of)
        self.domains = grouped(everything, self.domain_of)
        self.position = {cpu: index for index, core in enumerate(node.cores) for cpu in core.cpus}
        self._homes: dict[frozenset[int], Home] = {}

    def package_of(self, core: int) -> int:
        return self.cores[core].package

    def domain_of(self, core: int) -> int:
        return self.cores[core].numa

    def l3_of(self, core: int) -> tuple[int, int | None]:
        """Sub-NUMA clustering divides one L3 between several domains."""
        return self.cores[core].numa, self.cores[core].l3

    def home(self, gpu: Gpu) -> Home:
        if gpu.cpus not in self._homes:
            self._homes[gpu.cpus] = Home(
                cores=frozenset(self.position[cpu] for cpu in gpu.cpus if cpu in self.position),
                domains=self.node.domains_of(gpu.cpus),
                packages=self.node.packages_of(gpu.cpus),
            )
        return self._homes[gpu.cpus]

    def homes(self, hand: Hand) -> tuple[Home, ...]:
        return tuple(dict.fromkeys(map(self.home, hand)))

    def in_tree_order(self, gpus: Iterable[Gpu]) -> list[Gpu]:
        """Neighbours next to each other, as hwloc lists them."""
        by_home = grouped(gpus, self.home)
        homes = sorted(by_home, key=lambda h: (h.packages, min(h.cores, default=len(self.cores))))
        return [g for h in homes for g in sorted(by_home[h], key=lambda g: (g.pci, g.part or 0))]


def cores_of(homes: Iterable[Home]) -> frozenset[int]:
    return frozenset().union(*(home.cores for home in homes))


def domains_of(homes: Iterable[Home]) -> set[int]:
    return {domain for home in homes for domain in home.domains}
