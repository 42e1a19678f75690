"""A node, indexed for the planner.

A core is its position in `Node.cores`, like hwloc's logical index, so neighbours are consecutive.
A package is a socket, and a domain is a NUMA node with cores.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from rankpin.common.grouping import grouped
from rankpin.mapper.node import Gpu, Node

Cores = list[int]
RankGpus = tuple[Gpu, ...]


@dataclass(frozen=True)
class Share:
    """What a policy decides for one rank. The rest of its plan follows from this."""

    cpus: tuple[int, ...]
    gpus: RankGpus
    threads: int


@dataclass(frozen=True, eq=False)
class GpuLocality:
    """Where a GPU is attached, which is known even if the job has no core there.

    It is empty where the topology does not say, and then has no effect on the choice of cores.
    """

    cores: frozenset[int]
    domains: tuple[int, ...]
    packages: tuple[int, ...]


class NodeIndex:
    def __init__(self, node: Node) -> None:
        self.node = node
        self.cores = node.cores
        everything = range(len(node.cores))
        self.packages = grouped(everything, self.package_of)
        self.domains = grouped(everything, self.domain_of)
        self.position = {cpu: index for index, core in enumerate(node.cores) for cpu in core.cpus}
        self._localities: dict[frozenset[int], GpuLocality] = {}

    def package_of(self, core: int) -> int:
        return self.cores[core].package

    def domain_of(self, core: int) -> int:
        return self.cores[core].numa

    def l3_of(self, core: int) -> tuple[int, int | None]:
        """Sub-NUMA clustering divides one L3 between several domains."""
        return self.cores[core].numa, self.cores[core].l3

    def locality(self, gpu: Gpu) -> GpuLocality:
        if gpu.cpus not in self._localities:
            self._localities[gpu.cpus] = GpuLocality(
                cores=frozenset(self.position[cpu] for cpu in gpu.cpus if cpu in self.position),
                domains=self.node.domains_of(gpu.cpus),
                packages=self.node.packages_of(gpu.cpus),
            )
        return self._localities[gpu.cpus]

    def localities(self, gpus: Iterable[Gpu]) -> tuple[GpuLocality, ...]:
        return tuple(dict.fromkeys(map(self.locality, gpus)))

    def in_tree_order(self, gpus: Iterable[Gpu]) -> list[Gpu]:
        """Neighbours next to each other, as hwloc lists them."""

        def position(gpu: Gpu) -> tuple[tuple[int, ...], int]:
            locality = self.locality(gpu)
            return locality.packages, min(locality.cores, default=len(self.cores))

        groups = sorted(grouped(gpus, self.locality).values(), key=lambda group: position(group[0]))
        return [gpu for each in groups for gpu in sorted(each, key=lambda g: (g.pci, g.part or 0))]


def cores_of(localities: Iterable[GpuLocality]) -> frozenset[int]:
    return frozenset().union(*(locality.cores for locality in localities))


def domains_of(localities: Iterable[GpuLocality]) -> set[int]:
    return {domain for locality in localities for domain in locality.domains}
