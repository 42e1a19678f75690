"""A rank's GPU variables, given those that it inherits and the MPS daemon that it may use."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from rankpin.mapper.node import Gpu, Node
from rankpin.mapper.placement import Rank
from rankpin.mapper.variables import GPU_FILTERS

[_CUDA] = GPU_FILTERS["nvidia"]


def gpus_of(rank: Rank, node: Node) -> list[Gpu]:
    """The instances of a GPU in MIG mode share its number, so only the variable tells which."""
    planned = {(gpu.index, gpu.pci) for gpu in rank.gpus}
    return [
        gpu
        for gpu in node.gpus
        if (gpu.index, gpu.pci) in planned and (not _is_mig(gpu) or gpu.selector in _listed(rank))
    ]


def physical_name(gpu: Gpu) -> str:
    """The same in every job on the node, however each numbers its GPUs."""
    if _is_mig(gpu) or not gpu.pci:
        return gpu.selector
    return gpu.pci if gpu.part is None else f"{gpu.pci}/{gpu.part}"


def unchanged_if_all(rank: Rank, visible: Node, environ: Mapping[str, str]) -> Rank:
    """Where no GPU is to be hidden, leave the lists alone: Ray, for one, refuses ROCr's."""
    vendors = {gpu.vendor for gpu in visible.gpus}
    if vendors not in ({"nvidia"}, {"amd"}):
        return rank
    name, *inner = GPU_FILTERS[vendors.pop()]
    selectors = [gpu.selector for gpu in visible.gpus]
    if sorted(_listed(rank, name)) != sorted(selectors):
        return rank
    if name not in environ and any(map(_is_mig, visible.gpus)):
        return rank  # instances must be named
    # Slurm gives ROCr and HIP the same list, and HIP would apply it a second time.
    repeated = name in environ and environ[name] in map(environ.get, inner)
    if repeated and selectors != [str(number) for number in range(len(selectors))]:
        return rank
    return replace(rank, env={k: v for k, v in rank.env.items() if k != name}, unset=())


def mps_devices(rank: Rank, ranks: Sequence[Rank], visible: Node) -> list[Gpu]:
    """The GPUs of the node's MPS daemon; none if `rank` has no use for one."""
    used = [gpu for each in ranks for gpu in each.gpus]
    if not (rank.gpus and _listed(rank)) or len(used) == len(set(used)):
        return []
    served = [rank] if any(map(_is_mig, visible.gpus)) else ranks  # CUDA takes one MIG instance
    shown = {selector for each in served for selector in _listed(each)}
    return [gpu for gpu in visible.gpus if gpu.vendor == "nvidia" and gpu.selector in shown]


def mps_name(gpu: Gpu) -> str:
    return gpu.uuid if gpu.uuid and not _is_mig(gpu) else gpu.selector


def as_mps_client(rank: Rank, devices: Sequence[Gpu]) -> Rank:
    """A daemon numbers its GPUs anew for its clients, so only a UUID keeps its meaning."""
    names = {
        gpu.selector: str(position) if mps_name(gpu).isdecimal() else mps_name(gpu)
        for position, gpu in enumerate(devices)
    }
    return replace(rank, env={**rank.env, _CUDA: ",".join(map(names.__getitem__, _listed(rank)))})


def _listed(rank: Rank, variable: str = _CUDA) -> list[str]:
    return [word for word in rank.env.get(variable, "").split(",") if word]


def _is_mig(gpu: Gpu) -> bool:
    return gpu.selector.startswith("MIG-")
