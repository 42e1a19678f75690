"""Which PCI devices are fabric adapters, and what communication libraries call them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rankpin.mapper.node import Nic
from rankpin.mapper.topology.gpus import pci_order
from rankpin.mapper.topology.survey import OsDevice, PciDevice

_PRODUCTS = {
    (0x17DB, 0x0501): "slingshot",
    (0x1590, 0x0371): "slingshot",
    **{(0x1D0F, product): "efa" for product in range(0xEFA0, 0xEFA4)},
}
_CLASSES = {0x0207: "infiniband", 0x0C06: "infiniband", 0x0208: "omnipath"}
_CXI = re.compile(r"(?:cxi|hsn|hsi)(\d{1,4})")  # the Ethernet side has the same number
_PORT_STATE = re.compile(r"Port(\d{1,3})State")
_ACTIVE = "4"


def find_nics(devices: Sequence[PciDevice]) -> tuple[Nic, ...]:
    nics = []
    seen: Counter[str] = Counter()
    for device in sorted(devices, key=lambda device: pci_order(device.address)):
        if fabric := _fabric(device):
            guess = f"cxi{seen[fabric]}" if fabric == "slingshot" else device.address
            nic = Nic(guess, device.address, fabric, device.cpus, device.bridges, named=False)
            nics.append(next(_named(nic, device.names), nic))
            seen[fabric] += 1
    return tuple(sorted(nics, key=lambda nic: (len(nic.name), nic.name)))


def _fabric(device: PciDevice) -> str | None:
    if known := _PRODUCTS.get((device.vendor, device.product)) or _CLASSES.get(device.kind):
        return known
    if not any(each.rdma for each in device.names):
        return None
    # Older ConnectX cards have one PCI class for both link layers; IPoIB gives InfiniBand away.
    return "infiniband" if any(each.name.startswith("ib") for each in device.names) else "roce"


def _named(nic: Nic, names: list[OsDevice]) -> Iterator[Nic]:
    for device in sorted(names, key=lambda device: device.name):
        if nic.fabric == "slingshot":
            if match := _CXI.fullmatch(device.name):
                yield replace(nic, name=f"cxi{match[1]}", named=True)
        elif device.rdma:
            ports = {
                int(match[1]): state == _ACTIVE
                for key, state in device.info.items()
                if (match := _PORT_STATE.fullmatch(key))
            }
            port = min(ports, key=lambda number: (not ports[number], number), default=1)
            yield replace(nic, name=device.name, named=True, port=port, up=ports.get(port, True))
