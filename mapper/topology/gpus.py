"""Which PCI devices are GPUs, how many each holds, and what their vendors call them."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace

from rankpin.common.grouping import flat, grouped
from rankpin.mapper.node import Gpu
from rankpin.mapper.topology.survey import OsDevice, PciDevice

_VENDORS = {0x10DE: "nvidia", 0x1002: "amd", 0x8086: "intel"}
_DISPLAY = {0x0300, 0x0302, 0x0380}
_CLASSES = {"nvidia": _DISPLAY | {0x1200}, "amd": _DISPLAY | {0x1200}, "intel": _DISPLAY}
_BMC_GRAPHICS = {(0x1002, 0x515E), (0x1002, 0x4752)}  # ES1000, Rage XL; others have other vendors
_INTEL_INTEGRATED = "0000:00:02.0"
_TILES = {(0x8086, 0x0BD5): 2, (0x8086, 0x0BD6): 2}  # Data Center GPU Max 1550

# The back ends that number GPUs as the vendor's own tool does. CUDA's puts the fastest first.
_NUMBERED = re.compile(r"(?:nvml|rsmi|ze)(\d{1,4})")
_OPENCL = re.compile(r"(opencl\d+)d(\d{1,4})")
_UUIDS = ("NVIDIAUUID", "AMDUUID", "LevelZeroUUID")
_MODELS = ("GPUModel", "LevelZeroModel")
_UNNUMBERED = -1


def find_gpus(devices: Sequence[PciDevice]) -> tuple[Gpu, ...]:
    cards = sorted(filter(_is_gpu, devices), key=lambda device: pci_order(device.address))
    gpus = flat(map(_held_by, cards))
    for theirs in grouped(range(len(gpus)), lambda position: gpus[position].vendor).values():
        for position, name in zip(theirs, _selectors([gpus[p] for p in theirs]), strict=True):
            gpus[position] = replace(gpus[position], selector=name)
    numbered = zip(gpus, _indexes(gpus), strict=True)
    return tuple(sorted((replace(gpu, index=index) for gpu, index in numbered), key=gpu_order))


def gpu_order(gpu: Gpu) -> tuple[int, int]:
    return list(_VENDORS.values()).index(gpu.vendor), gpu.index


def pci_order(address: str) -> tuple[int, str]:
    return len(address), address  # a domain may have more than four digits


def _is_gpu(device: PciDevice) -> bool:
    if device.vendor not in _VENDORS:
        return False
    if any(_NUMBERED.fullmatch(each.name) for each in device.names):
        return True
    vendor = _VENDORS[device.vendor]
    return (
        device.kind in _CLASSES[vendor]
        and (device.vendor, device.product) not in _BMC_GRAPHICS
        and (vendor, device.address) != ("intel", _INTEL_INTEGRATED)
    )


def _indexes(gpus: list[Gpu]) -> list[int]:
    """Those that no tool numbered take the free numbers, in PCI order."""
    free = itertools.filterfalse({gpu.index for gpu in gpus}.__contains__, itertools.count())
    return [next(free) if gpu.index == _UNNUMBERED else gpu.index for gpu in gpus]


def _selectors(gpus: list[Gpu]) -> list[str]:
    """What one vendor's visibility variable calls its GPUs, which are in PCI order."""
    numbers = [gpu.index for gpu in gpus if gpu.index != _UNNUMBERED]
    if gpus[0].vendor == "nvidia" and numbers != sorted(numbers):
        return [str(position) for position in range(len(gpus))]  # CUDA will count in PCI order
    if not numbers and len({gpu.selector for gpu in gpus} - {""}) == len(gpus):
        return [gpu.selector for gpu in gpus]
    return list(map(str, _indexes(gpus)))


def _held_by(card: PciDevice) -> list[Gpu]:
    models = (each.info.get(key) for each in card.names for key in _MODELS)
    whole = Gpu(
        index=_UNNUMBERED,
        pci=card.address,
        vendor=_VENDORS[card.vendor],
        selector="",
        cpus=card.cpus,
        bridges=card.bridges,
        model=next(filter(None, models), card.model),
        device_id=card.product,
    )
    gpus = [
        replace(whole, index=int(match[1]), uuid=_uuid(each), tiles=max(1, each.parts))
        for each in card.names
        if (match := _NUMBERED.fullmatch(each.name))
    ]
    if not gpus and whole.vendor == "amd":  # AMD's OpenCL counts as ROCR_VISIBLE_DEVICES does
        matches = filter(None, (_OPENCL.fullmatch(each.name) for each in card.names))
        platform = next(iter(grouped(matches, lambda match: match[1]).values()), [])
        gpus = [replace(whole, selector=match[2]) for match in platform]
    if len(gpus) > 1:
        gpus.sort(key=lambda gpu: gpu.index)
        tiles = len(gpus) if whole.vendor == "intel" else 1
        return [replace(gpu, part=part, tiles=tiles) for part, gpu in enumerate(gpus)]
    return gpus or [replace(whole, tiles=_TILES.get((card.vendor, card.product), 1))]


def _uuid(device: OsDevice) -> str:
    return next((device.info[key] for key in _UUIDS if key in device.info), "")
