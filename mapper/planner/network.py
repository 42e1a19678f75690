"""Each rank's NIC, and the variables that tell communication libraries of it."""

import functools
import re
from collections import Counter
from collections.abc import Sequence

from rankpin.mapper.grouping import flat, grouped
from rankpin.mapper.idlist import format_ids
from rankpin.mapper.node import FABRICS, PCIE_DISTANCES, Gpu, Nic, Node, pcie_distance
from rankpin.mapper.planner.layout import Share

_OFF_THE_BUS = PCIE_DISTANCES.index("NODE")
_PLAIN_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


def choose_nics(node: Node, shares: Sequence[Share]) -> list[list[Nic]]:
    """The nearest NIC to each of a rank's GPUs, or else to its cores. Ties go to the least used."""
    nics = fabric_nics(node)
    domains = functools.cache(node.domains_of)

    @functools.cache
    def packages(cpus: frozenset[int]) -> set[int]:
        return {node.core_of[cpu].package for cpu in cpus if cpu in node.core_of}

    @functools.cache
    def nearest(gpu: Gpu | None, cpus: frozenset[int]) -> list[Nic]:
        def distance(nic: Nic) -> tuple[int, int, bool]:
            bus = PCIE_DISTANCES.index(pcie_distance(gpu, nic)) if gpu else _OFF_THE_BUS
            apart = packages(cpus).isdisjoint(packages(nic.cpus))
            return min(bus, _OFF_THE_BUS), node.separation(domains(cpus), domains(nic.cpus)), apart

        by_distance = grouped(nics, distance)
        return by_distance[min(by_distance)]

    load: Counter[str] = Counter()

    def pick(gpu: Gpu | None, share: Share) -> Nic:
        # A GPU that hangs from the whole machine says nothing about which side to use.
        placed = gpu and gpu.cpus and len(packages(gpu.cpus)) == 1
        cpus = gpu.cpus if gpu and placed else frozenset(share.cpus)
        nic = min(nearest(gpu, cpus), key=lambda nic: load[nic.name])
        load[nic.name] += 1
        return nic

    return [
        list(dict.fromkeys(pick(gpu, share) for gpu in share.gpus or [None])) if nics else []
        for share in shares
    ]


def fabric_nics(node: Node) -> list[Nic]:
    """The NICs of one fabric, since ranks on different ones could not reach each other."""
    kinds = grouped(node.nics, lambda nic: (not nic.up, not nic.named, FABRICS.index(nic.fabric)))
    return kinds[min(kinds)] if kinds else []


def nic_variables(chosen: Sequence[Sequence[Nic]]) -> list[dict[str, str]]:
    """For each rank. A NIC that is down, or whose name is a guess, is never forced on a library."""
    used = list(dict.fromkeys(flat(chosen)))
    if not used or not all(n.up and n.named and _PLAIN_NAME.fullmatch(n.name) for n in used):
        return [{} for _ in chosen]
    fabric = used[0].fabric
    common = {}
    if fabric in ("infiniband", "roce"):
        # NCCL lays its rings over all of a node's NICs, so every rank must see the same ones.
        # Without the `=`, mlx5_1 would also match mlx5_10.
        common["NCCL_IB_HCA"] = "=" + _ports(sorted(used, key=lambda n: (len(n.name), n.name)))
    if fabric == "slingshot" and all(_unit(nic) for nic in used):
        users = grouped(range(len(chosen)), lambda rank: _unit(chosen[rank][0]))
        mapping = (f"{unit}:{format_ids(users[unit])}" for unit in sorted(users, key=int))
        common = {"MPICH_OFI_NIC_POLICY": "USER", "MPICH_OFI_NIC_MAPPING": ";".join(mapping)}
    return [common | _own_variables(nics) for nics in chosen]


def _own_variables(nics: Sequence[Nic]) -> dict[str, str]:
    # Not for RoCE, whose rails are often separate subnets that only UCX can pair up.
    if nics[0].fabric == "infiniband":
        return {"UCX_NET_DEVICES": _ports(nics)}
    if nics[0].fabric == "omnipath" and _unit(nics[0]):
        return {"FI_OPX_HFI_SELECT": _unit(nics[0])}
    return {}


def _ports(nics: Sequence[Nic]) -> str:
    return ",".join(f"{nic.name}:{nic.port}" for nic in nics)


def _unit(nic: Nic) -> str:
    match = re.fullmatch(r"(?:cxi|hfi1_)(\d+)", nic.name)
    return match[1] if match else ""
