"""A node's parts, against those of the other nodes and of the site's description."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from rankpin.jobs.accept.inventory import Inventory
from rankpin.jobs.accept.reasons import Reason
from rankpin.mapper.node import Node

Parts = Mapping[str, str | float]

_SLACK = {"memory in GiB": 0.02, "GPU memory in GiB": 0.02}  # firmware keeps a varying share


def parts_of(inventory: Inventory) -> Parts:
    """Of GPUs and NICs, the least that any has. What was not observed is left out."""
    gpus = [gpu.health for gpu in inventory.gpus]
    nics = [nic for nic in inventory.nics if nic.up]
    gpu_memory = _least(gpu.memory_bytes for gpu in gpus)
    parts = {
        "CPU": inventory.cpu_model or None,
        "cores": inventory.cores,
        "hardware threads": inventory.cpus,
        "NUMA domains": inventory.domains,
        "memory in GiB": round(inventory.memory_bytes / 2**30, 1),
        "GPUs": inventory.gpus_on_bus,
        "GPU model": ", ".join(sorted({gpu.model for gpu in inventory.gpus})) or None,
        "GPU memory in GiB": gpu_memory and round(gpu_memory / 2**30, 1),
        "GPU power limit in W": _least(gpu.power_limit_watts for gpu in gpus),
        "GPU PCIe lanes": _least(gpu.pcie_max_lanes for gpu in gpus),
        "GPU PCIe generation": _least(gpu.pcie_max_generation for gpu in gpus),
        "NVLinks of a GPU": _least(gpu.nvlinks for gpu in gpus),
        "driver": inventory.driver,
        "NICs up": len(nics),
        "NIC rate in Gbit/s": _least(nic.gigabits for nic in nics),
        "NIC PCIe lanes": _least(nic.pcie_lanes for nic in nics),
    }
    return {name: value for name, value in parts.items() if value is not None}


def usual_parts(nodes: Iterable[Parts]) -> Parts:
    """What most nodes have; in a tie, the greater."""
    votes: dict[str, Counter[str | float]] = {}
    for parts in nodes:
        for name, value in parts.items():
            votes.setdefault(name, Counter())[value] += 1
    return {name: max(tally, key=lambda v: (tally[v], v)) for name, tally in votes.items()}


def described_parts(node: Node) -> Parts:
    cores = len(node.cores) + len(node.off_limits)
    parts: dict[str, str | float] = {"cores": cores, "NICs up": sum(nic.up for nic in node.nics)}
    parts["GPUs"] = len({gpu.pci for gpu in node.gpus})
    parts["NUMA domains"] = len(node.domains_of(node.core_of))
    return parts


def parts_reasons(own: Parts, wanted: Parts, whose: str) -> Iterator[Reason]:
    """Less fails, and so does another name. More is only noted."""
    for name, value in own.items():
        other = wanted.get(name, value)
        if isinstance(value, str) or isinstance(other, str):
            if value != other:
                yield Reason("fail", f"{name}: {value}, but {whose} {other}")
        elif abs(value - other) > _SLACK.get(name, 0) * other:
            text = f"{name}: {value:g}, but {whose} {other:g}"
            yield Reason("fail" if value < other else "note", text)


def uneven_nvlinks(inventory: Inventory) -> Iterator[Reason]:
    """This needs no other node."""
    most = max((gpu.health.nvlinks or 0 for gpu in inventory.gpus), default=0)
    for gpu in inventory.gpus:
        if (own := gpu.health.nvlinks) is not None and own < most:
            yield Reason(
                "fail", f"{gpu.label}: {own} NVLinks are active, but {most} on another GPU"
            )


def _least(values: Iterable[float | None]) -> float | None:
    return min((value for value in values if value is not None), default=None)
