"""GPU architectures, from a node's devices or from what a user calls them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from rankpin.common.errors import RankpinError, unknown
from rankpin.envs.compatibility import FACTS, numbers


@dataclass(frozen=True)
class Device:
    vendor: str
    model: str = ""
    pci_device: int | None = None


@dataclass(frozen=True)
class Gpus:
    vendor: str
    architectures: tuple[str, ...] = ()  # under Spack's names; empty if unknown

    def __str__(self) -> str:
        return ", ".join(map(label, self.architectures)) or self.vendor


def label(architecture: str) -> str:
    return f"sm_{architecture}" if architecture[:1].isdigit() else architecture


def identify(devices: Sequence[Device]) -> Gpus | None:
    """The GPUs of the vendor that has most: an MPI is built for one vendor's."""
    vendors = Counter(device.vendor for device in devices if device.vendor in FACTS["vendors"])
    if not vendors:
        return None
    vendor = vendors.most_common(1)[0][0]
    found = {_architecture(device) for device in devices if device.vendor == vendor}
    return Gpus(vendor, tuple(sorted(filter(None, found), key=numbers)))


def _architecture(device: Device) -> str | None:
    known = FACTS["architectures"].get(device.vendor, {})
    for name, facts in known.items():
        if any(low <= (device.pci_device or 0) <= high for low, high in facts.get("pci", ())):
            return str(name)
    for name, facts in known.items():
        pattern = f"{label(name)}|{facts.get('models', label(name))}"
        if re.search(rf"\b({pattern})\b", device.model, re.IGNORECASE):
            return str(name)
    return None


def parse(text: str) -> Gpus | None:
    """GPUs from a list such as 'sm_80,sm_90', '9.0', 'H100', 'gfx90a', 'intel' or 'none'."""
    words = text.lower().replace(",", " ").split()
    if words == ["none"]:
        return None
    if words == ["intel"]:
        return Gpus("intel")
    devices = [_device(word) for word in words or [text]]
    if len({device.vendor for device in devices}) > 1:
        raise RankpinError(f"{text!r} mixes GPU vendors; write an environment for each")
    return identify(devices)


def _device(word: str) -> Device:
    capability = re.fullmatch(r"(?:sm_?)?(\d+)\.?(\d)[af]?", word)
    model = label("".join(capability.groups())) if capability else word
    for vendor in FACTS["architectures"]:
        if _architecture(Device(vendor, model)):
            return Device(vendor, model)
    names = [label(name) for known in FACTS["architectures"].values() for name in known]
    raise RankpinError(unknown("GPU", word, [*names, "intel", "none"]))


def runs_on(built: str, gpu: str) -> bool:
    """Whether machine code for the architecture `built` runs on `gpu`."""
    if not gpu.isdigit():
        return built.partition(":")[0] == gpu  # gfx90a:xnack+
    if built.endswith("a"):
        return built[:-1] == gpu
    # Otherwise NVIDIA's code runs on the later GPUs of its own generation.
    number = built.removesuffix("f")
    return number[:-1] == gpu[:-1] and number[-1:] <= gpu[-1]
