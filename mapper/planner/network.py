"""Each rank's NICs, and the variables that tell communication libraries of them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from rankpin.common.grouping import flat, grouped
from rankpin.mapper.node import FABRICS, PCIE_DISTANCES, Gpu, Nic, Node
from rankpin.mapper.planner.node_index import Share

_OFF_THE_BUS = PCIE_DISTANCES.index("NODE")
_PLAIN_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


class Network:
    """A node's best fabric. It is one, since ranks on different fabrics cannot reach each other."""

    def __init__(self, node: Node, nics: Iterable[Nic]) -> None:
        self.node = node
        self.notes: list[str] = []
        self.nics = self._fabric(nics)
        self._places = grouped(self.nics, lambda nic: node.domains_of(nic.cpus))
        self._near_domains: dict[tuple[int, ...], list[Nic]] = {}
        self._near_gpu: dict[Gpu, list[Nic]] = {}

    def nearest(self, gpu: Gpu | None, cpus: Iterable[int] = ()) -> list[Nic]:
        """Those that tie for nearest to `gpu`, or to `cpus` where the GPU does not decide it."""
        if gpu and gpu not in self._near_gpu:
            self._near_gpu[gpu] = self._beside(gpu)
        return (self._near_gpu[gpu] if gpu else []) or self._around(self.node.domains_of(cpus))

    def choose(self, shares: Sequence[Share]) -> list[list[Nic]]:
        """For each rank, one NIC for each of its GPUs, and further rails on InfiniBand."""
        load: Counter[str] = Counter()

        def pick(gpu: Gpu | None, share: Share) -> Nic:
            nic = min(self.nearest(gpu, share.cpus), key=lambda n: (not works(n), load[n.name]))
            load[nic.name] += 1
            return nic

        if not self.nics:
            return [[] for _ in shares]
        chosen = [[pick(gpu, share) for gpu in share.gpus or [None]] for share in shares]
        if self.nics[0].fabric == "infiniband":
            self._add_rails(shares, chosen)
        return [list(dict.fromkeys(nics)) for nics in chosen]

    def variables(self, chosen: Sequence[Sequence[Nic]]) -> list[dict[str, str]]:
        """For each rank. No library is sent to a NIC that may not work."""
        common = self._for_nccl() | _for_cray_mpich(chosen)
        return [common | _for_ucx_and_libfabric(list(filter(works, nics))) for nics in chosen]

    def _fabric(self, nics: Iterable[Nic]) -> list[Nic]:
        """The NICs of the preferred fabric, unless the GPUs' own adapters are on another.

        Some GPU boards have InfiniBand ports that only manage their NVSwitches.
        """
        fabrics = grouped(nics, lambda nic: nic.fabric)
        working = [name for name in FABRICS if any(map(works, fabrics.get(name, ())))]
        if len(working) < 2 or not self.node.gpus:
            return fabrics[min(working or fabrics, key=FABRICS.index)] if fabrics else []
        served = {name: self._gpus_served(fabrics[name]) for name in working}
        cards = {name: len(set(map(_card, filter(works, fabrics[name])))) for name in working}
        preferred, nearest = working[0], max(working, key=lambda name: (served[name], cards[name]))
        if nearest == preferred:
            return fabrics[preferred]
        serves_all = served[preferred] < served[nearest] == len(self.node.gpus)
        if serves_all and cards[nearest] > cards[preferred]:
            return fabrics[nearest]
        self.notes.append(f"no NIC is chosen: the GPUs' fabric could be {preferred} or {nearest}")
        return []

    def _gpus_served(self, nics: list[Nic]) -> int:
        """How many GPUs share a PCIe switch or host bridge with one of `nics`."""
        usable = list(filter(works, nics))
        return sum(any(self._hops(g, nic) < _OFF_THE_BUS for nic in usable) for g in self.node.gpus)

    def _add_rails(self, shares: Sequence[Share], chosen: list[list[Nic]]) -> None:
        """UCX stripes a large message over two NICs, unless it is told of only one.

        So a rank without a GPU gets all that are nearest, and a GPU gets a second of its nearest
        if no other rank has that.
        """
        unused = set(self.nics).difference(*chosen)
        for share, nics in zip(shares, chosen, strict=True):
            if not share.gpus:
                nics += filter(works, self.nearest(None, share.cpus))
            for gpu in share.gpus:
                spare = (n for n in self.nearest(gpu, share.cpus) if n in unused and works(n))
                if rail := next(spare, None):
                    nics.append(rail)
                    unused.remove(rail)

    def _hops(self, gpu: Gpu, nic: Nic) -> int:
        return PCIE_DISTANCES.index(self.node.pcie_distance(gpu, nic))

    def _beside(self, gpu: Gpu) -> list[Nic]:
        on_bus = grouped(self.nics, lambda nic: self._hops(gpu, nic))
        if min(on_bus, default=_OFF_THE_BUS) < _OFF_THE_BUS:
            return on_bus[min(on_bus)]
        placed = len(self.node.packages_of(gpu.cpus)) == 1
        return self._around(self.node.domains_of(gpu.cpus)) if placed else []

    def _around(self, domains: tuple[int, ...]) -> list[Nic]:
        if domains not in self._near_domains:
            places = grouped(self._places, lambda place: self.node.remoteness(domains, place))
            closest = places[min(places)] if places else []
            self._near_domains[domains] = flat(self._places[place] for place in closest)
        return self._near_domains[domains]

    def _for_nccl(self) -> dict[str, str]:
        """NCCL lays its rings over a node's NICs, and fails if its ranks see different ones."""
        beside = {nic for gpu in self.node.gpus for nic in self.nearest(gpu, self.node.cpus)}
        nics = [nic for nic in self.nics if nic in beside and works(nic)]
        if not nics or nics[0].fabric not in ("infiniband", "roce"):
            return {}
        return {"NCCL_IB_HCA": f"={_ports(nics)}"}  # without the =, mlx5_1 matches mlx5_10


def works(nic: Nic) -> bool:
    """Whether it is up, under a name that a library would know."""
    return nic.up and nic.named and bool(_PLAIN_NAME.fullmatch(nic.name))


def _card(nic: Nic) -> str:
    """A card with two ports has two PCI functions."""
    return nic.pci.rpartition(".")[0] or nic.name


def _for_cray_mpich(chosen: Sequence[Sequence[Nic]]) -> dict[str, str]:
    """One map of all local ranks. Unlike the NUMA policy, it lets a rank span domains."""
    units = [_unit(nics[0], "cxi") if nics else "" for nics in chosen]
    if not all(units):
        return {}
    users = grouped(map(str, range(len(chosen))), lambda rank: units[int(rank)])
    mapping = ";".join(f"{unit}:{','.join(users[unit])}" for unit in sorted(users, key=int))
    return {"MPICH_OFI_NIC_POLICY": "USER", "MPICH_OFI_NIC_MAPPING": mapping}


def _for_ucx_and_libfabric(nics: Sequence[Nic]) -> dict[str, str]:
    # Not for RoCE, whose rails may be separate subnets that only UCX can pair up.
    if nics and nics[0].fabric == "infiniband":
        return {"UCX_NET_DEVICES": _ports(nics)}
    if nics and (unit := _unit(nics[0], "hfi1_")):
        return {"FI_OPX_HFI_SELECT": unit}
    return {}


def _ports(nics: Sequence[Nic]) -> str:
    return ",".join(f"{nic.name}:{nic.port}" for nic in nics)


def _unit(nic: Nic, prefix: str) -> str:
    match = re.fullmatch(rf"{prefix}(\d{{1,4}})", nic.name)
    return match[1] if match and works(nic) else ""
