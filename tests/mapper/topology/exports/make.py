"""Write the exports beside this file: a made-up node, as hwloc itself writes each XML version.

Needs hwloc 2's lstopo and hwloc-annotate, and pyhwloc for version 3. The node has two packages of
two domains. Each domain has a PCIe switch with a GPU and an InfiniBand NIC, and CPUs 7 and 15 are
disallowed.
"""

import subprocess
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from pyhwloc.topology import Topology, TopologyFlags, TypeFilter

HERE = Path(__file__).parent
SYNTHETIC = "pack:2 l3:2 [numa(memory=64GiB)] core:2 pu:2(indexes=2*8:1*2)"
DISTANCES = [[10, 12, 32, 32], [12, 10, 32, 32], [32, 32, 10, 12], [32, 32, 12, 10]]
BUSES = [0x60, 0x20, 0xE0, 0xA0]  # by domain, so that PCI order is not the tree's


def add(parent, kind, **attributes):
    return ElementTree.SubElement(parent, "object", type=kind, **attributes)


def bridge(parent, address, first, last):
    common = {"bridge_pci": f"0000:[{first:02x}-{last:02x}]", "depth": "0"}
    if not address:
        return add(parent, "Bridge", bridge_type="0-1", **common)
    return add(parent, "Bridge", bridge_type="1-1", **pci(address, "0604 [1000:c030]"), **common)


def pci(address, identity):
    return {"pci_busid": f"0000:{address}.0", "pci_type": f"{identity} [0000:0000] 00"}


def add_devices(cache, bus):
    number = sorted(BUSES).index(bus)
    port = bridge(bridge(cache, "", bus, bus + 4), f"{bus:02x}:01", bus + 1, bus + 4)
    switch = bridge(port, f"{bus + 1:02x}:00", bus + 2, bus + 4)
    slots = [bridge(switch, f"{bus + 2:02x}:0{i}", bus + 3 + i, bus + 3 + i) for i in (0, 1)]
    gpu = add(slots[0], "PCIDev", **pci(f"{bus + 3:02x}:00", "0302 [10de:2330]"))
    add(gpu, "OSDev", name=f"cuda{3 - number}", osdev_type="5")
    nvml = add(gpu, "OSDev", name=f"nvml{number}", osdev_type="1")
    ElementTree.SubElement(nvml, "info", name="NVIDIAUUID", value=f"GPU-{number:08}")
    nic = add(slots[1], "PCIDev", **pci(f"{bus + 4:02x}:00", "0207 [15b3:1021]"))
    verbs = add(nic, "OSDev", name=f"mlx5_{number}", osdev_type="3")
    ElementTree.SubElement(verbs, "info", name="Port1State", value="1" if number == 3 else "4")


def main(scratch):
    draft, matrix = scratch / "draft.xml", scratch / "distances"
    subprocess.run(["lstopo-no-graphics", "-i", SYNTHETIC, draft], check=True)
    tree = ElementTree.parse(draft)
    tree.find("object").set("allowed_cpuset", "0x00007f7f")
    for cache, bus in zip(tree.findall(".//object[@type='L3Cache']"), BUSES, strict=True):
        add_devices(cache, bus)
    ElementTree.indent(tree)
    tree.write(draft, xml_declaration=True, encoding="UTF-8")
    cells = [cell for row in DISTANCES for cell in row]
    lines = ["name=NUMALatency", 5, 4, *(f"numa:{index}" for index in range(4)), *cells]
    matrix.write_text("".join(f"{line}\n" for line in lines))
    subprocess.run(["hwloc-annotate", draft, draft, "root", "distances", matrix], check=True)

    export = ["lstopo-no-graphics", "--disallowed", "-f", "-i", draft, "--export-xml-flags"]
    subprocess.run([*export, "1", HERE / "v1.xml"], check=True)
    subprocess.run([*export, "0", HERE / "v2.xml"], check=True)
    topology = Topology.from_xml_file(str(draft)).set_flags(TopologyFlags.INCLUDE_DISALLOWED)
    with topology.set_io_types_filter(TypeFilter.KEEP_IMPORTANT) as loaded:
        (HERE / "v3.xml").write_text(loaded.export_xml_buffer(0))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
