import csv
import gzip
import subprocess
from pathlib import Path

import pytest

from rankpin.mapper import RankpinError, load_node, plan
from rankpin.mapper.topology.loading import MAX_BYTES, read_node
from tests.mapper.nodes import CORPUS, cpus_of, real

CORE = '<object type="Core" cpuset="0x1"><object type="PU" os_index="0" cpuset="0x1"/></object>'


def xml(inside=CORE, version="2.0"):
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE topology SYSTEM "hwloc2.dtd">\n'
        f'<topology version="{version}">\n<object type="Machine" cpuset="0x1">\n{inside}\n'
        "</object>\n</topology>\n"
    )


def device(bus, identity, *names):
    inside = "".join(f'<object type="OSDev" name="{name}" osdev_type="1"/>' for name in names)
    return f'<object type="PCIDev" pci_busid="0000:{bus}.0" pci_type="{identity}">{inside}</object>'


def gpus(*devices):
    node = read_node(xml(CORE + "".join(devices)).encode(), "test")
    return [(gpu.index, gpu.pci[5:7], gpu.selector) for gpu in node.gpus]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_each_version_that_hwloc_writes_gives_the_same_node(version):
    node = load_node(Path(__file__).with_name("exports") / f"v{version}.xml")
    assert [(core.cpus, core.package, core.numa, core.l3) for core in node.cores] == [
        ((core, core + 8), core // 4, core // 2, core // 2) for core in range(7)
    ]
    assert [core.cpus for core in node.off_limits] == [(7, 15)]
    assert [(numa.size, numa.kind) for numa in node.numa] == [(64 << 30, "dram")] * 4
    assert node.numa[2].distances == (32, 32, 10, 12)
    assert [(gpu.index, gpu.uuid[-1], node.domains_of(gpu.cpus)) for gpu in node.gpus] == [
        (index, str(index), (domain,)) for index, domain in enumerate([1, 0, 3, 2])
    ]
    assert [(nic.name, nic.up) for nic in node.nics] == [(f"mlx5_{i}", i < 3) for i in range(4)]
    distances = [node.pcie_distance(node.gpus[1], nic) for nic in node.nics]
    assert distances == ["SYS", "PIX", "SYS", "SYS"]
    assert cpus_of(plan(node)) == ["2-3", "0-1", "6", "4-5"]


@pytest.mark.parametrize(
    "text", ['{"cores": 4, "source": "off_limits"}', '{cores: 4, name: "off_limits"}']
)
def test_a_description_in_braces_is_no_saved_node(text):
    assert len(read_node(text.encode(), "test").cores) == 4


@pytest.mark.needs("shared")
def test_every_real_node_has_the_parts_that_its_source_lists():
    with (CORPUS / "SOURCES.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["cores"] != "0"]
    assert rows
    for row in rows:
        node = real(row["file"].removesuffix(".xml"))
        found = {
            "packages": len(node.packages_of(node.cpus)),
            "numa": max(len(node.numa), 1) * (row["numa"] != "0"),
            "cores": len(node.cores),
            "pus": len(node.cpus),
            "gpus": len(node.gpus),
        }
        assert found == {key: int(row[key]) for key in found}, row["file"]
        # The list leaves out Broadcom's RoCE adapters.
        nics = [nic for nic in node.nics if not nic.name.startswith("bnxt")]
        assert len(nics) == int(row["fabric_nics"]), row["file"]


@pytest.mark.needs("shared")
@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("xeonmax-hbm-flat", ["dram"] * 8 + ["hbm"] * 8),
        ("knl-snc4-flat-v1", ["dram"] * 4 + ["hbm"] * 4),
        ("sierra-v100-v1", ["dram"] * 2 + ["gpu"] * 4),
        ("threadripper-mixed-v1", ["dram", "none", "dram", "none"]),
    ],
)
def test_kinds_of_memory(name, kinds):
    assert [numa.kind for numa in real(name).numa] == kinds


@pytest.mark.needs("shared")
def test_details_of_real_nodes():
    placed = plan(real("knl-snc4-flat-v1"), memory="hbm", cores_per_rank=16)
    assert [rank.memory.nodes for rank in placed.ranks] == [(4,), (5,), (6,), (7,)]
    assert real("sierra-v100-v1").distance(0, 8) == 40
    assert not any(core.little for core in real("gh200-noio").cores)  # mere speed bins
    assert len(real("8numa-disallowed").off_limits) == 48
    turin = real("turin-h200x4")
    distances = [turin.pcie_distance(turin.gpus[0], nic) for nic in turin.nics]
    assert distances == ["PXB", "SYS", "SYS", "SYS", "SYS", "SYS"]


def test_back_ends_that_number_differently_count_once_and_by_the_vendors_tool():
    a100 = "0302 [10de:20b0]"
    found = gpus(
        device("10:00", a100, "cuda1", "nvml0", "card3"), device("20:00", a100, "cuda0", "nvml1")
    )
    assert found == [(0, "10", "0"), (1, "20", "1")]
    assert gpus(device("10:00", a100, "nvml1"), device("20:00", a100, "nvml0")) == [
        (0, "20", "1"),
        (1, "10", "0"),
    ]
    mi50 = "0380 [1002:66a1]"
    assert gpus(device("10:00", mi50, "rsmi1"), device("20:00", mi50, "rsmi0")) == [
        (0, "20", "0"),
        (1, "10", "1"),
    ]


@pytest.mark.parametrize(
    ("bus", "identity", "counts"),
    [
        ("03:00", "0300 [1a03:2000]", False),  # a BMC
        ("03:00", "0300 [1002:515e]", False),  # an older one, by ATI
        ("00:02", "0300 [8086:a780]", False),  # integrated graphics
        ("03:00", "0680 [10de:22a3]", False),  # an NVSwitch
        ("03:00", "1200 [1002:74a1]", True),
        ("03:00", "0380 [8086:0bd5]", True),
    ],
)
def test_which_pci_devices_are_gpus(bus, identity, counts):
    assert len(gpus(device(bus, identity, "card0"))) == counts


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: f"\n\n{text}".encode(),
        lambda text: f"<!-- node 7 -->\n{text}".encode(),
        lambda text: f"# node 7\n{text}".encode(),
    ],
)
def test_files_as_people_save_them(saved):
    assert read_node(saved(xml()), "test") == read_node(xml().encode(), "test")


def test_a_description_copied_from_a_web_page():
    assert len(read_node("smt:\xa02\r\ncores:\xa04".encode(), "test").cpus) == 8


def test_a_description_may_have_as_many_numa_nodes_as_an_export():
    assert len(read_node(b"cores: 1024\nnuma: 1024", "test").numa) == 1024


BAD_INPUT = {
    "it is empty": b" \n",
    "not hwloc XML or a node description": b"\x89PNG\r\n\x1a\n\x00",
    "truncated": xml()[:-30].encode(),
    "malformed": xml("<a></b>").encode(),
    "not an hwloc topology": b"<html><body/></html>",
    "no cores": xml("").encode(),
    "version 4": xml(version="4.0").encode(),
    "defines entities": b'<!DOCTYPE t [<!ENTITY a "&a;&a;">]><topology>&a;</topology>',
    "deeper than the limit": xml("<object>" * 100).encode(),
    "more elements than the limit": xml("<a/>" * 150_001).encode(),
    "larger than the limit": gzip.compress(bytes(MAX_BYTES + 1), 1),
    "masks hold more CPUs": xml(
        "".join(f'<object type="NUMANode" os_index="{i}" cpuset="0xf...f,{i}"/>' for i in range(99))
    ).encode(),
    "gzip data is damaged": gzip.compress(xml().encode())[:-20],
    "CPU 0 twice": xml(CORE * 2).encode(),
    "lacks its 'os_index'": xml('<object type="PU"/>').encode(),
    "past the limit": xml('<object type="PU" os_index="99999999"/>').encode(),
    "a value is damaged": xml().replace('"Machine" cpuset="0x1"', '"Machine" cpuset="zz"').encode(),
    "upgrade rankpin": b'{"format": 2, "off_limits": []}',
    "not JSON": b'{"format": 1, "cores": [{"cpus": ',
    "no entry 'cores'": b'{"format": 1, "off_limits": []}',
    "line 2: unknown key 'gpu'": b"cores: 8\ngpu: 1",
    "line 2: numa: 8 cores do not divide into 3": b"cores: 8\nnuma: 3",
    "1025 is past the limit of 1024": b"cores: 1025\nnuma: 1025",
    "over 1024 NUMA nodes": b"cores: 1024\nnuma: 1024\nhbm_gib: 1024",
    "output of lscpu,.*lstopo node.xml": b"Architecture: x86_64\n  Thread(s) per core:  2\n",
    "output of numactl -H": b"$ numactl -H\navailable: 2 nodes (0-1)\nnode 0 cpus: 0 1\n",
    "output of lstopo as text": b"Machine (503GB total)\n  Package L#0\n",
    "there is no numa 1": b"cores: 8\ngpus: {vendor: amd, numa: [1]}",
    "no core would be left": b"cores: 2\nreserved: 0-1",
    "999999 is past the limit": b"cores: 999999",
    "the limits are 1 to 32768 CPUs": b"pack:1000 core:1000 pu:1000",
    "must end with the hardware threads": b"pack:2 core:4",
    "longer than the limit": b"1 " * 200_000,
    "more loops than the limit": b"pu:2(indexes=" + b"pu:" * 9 + b"pu)",
    "unknown type 'cpu'": b"cpu:2 pu:2",
}


@pytest.mark.parametrize("cause", BAD_INPUT)
def test_bad_input_is_refused_with_its_cause(cause):
    with pytest.raises(RankpinError, match=f"^input.*{cause}"):
        read_node(BAD_INPUT[cause], "input")


@pytest.mark.needs("lstopo-no-graphics")
@pytest.mark.parametrize("flags", [[], ["--export-xml-flags", "1"]], ids=["v2", "v1"])
@pytest.mark.parametrize(
    "text",
    [
        "package:2 numa:2 l3:2 core:3 pu:2",
        "Package:2 [NUMANode(memory=4GB)] L3Cache:1(size=8MB) L2Cache:2 Core:2 PU:1",
        "socket:2 node:1 core:2 pu:2(indexes=0,4,1,5,2,6,3,7)",
        "pack:2 numa:1 core:4 pu:2(indexes=2*8:1*2)",
        "pack:2 numa:2 core:2 pu:2(indexes=numa:core)",
        "pack:2 numa:2 core:2 pu:2(indexes=core:pack)",
        "2 3 4 2",
        "2 2 2",
        "core:4 pu:1",
    ],
)
def test_synthetic_strings_mean_what_they_mean_to_hwloc(text, flags):
    argv = ["lstopo-no-graphics", "--input", text, "--of", "xml", *flags, "-"]
    theirs = read_node(subprocess.run(argv, capture_output=True, check=True).stdout, "lstopo")
    ours = load_node(text)
    assert ours.cores == theirs.cores
    assert [numa.cpus for numa in ours.numa] == [numa.cpus for numa in theirs.numa]


def memory(index, cpuset, gib):
    attributes = f'os_index="{index}" cpuset="{cpuset}" local_memory="{gib << 30}"'
    return f'<object type="NUMANode" {attributes}/>'


@pytest.mark.parametrize(("gib", "kind"), [(16, "hbm"), (95, "expansion")])
def test_unlabelled_memory_without_cpus_is_hbm_only_if_far_smaller(gib, kind):
    model = '<info name="CPUModel" value="Intel(R) Xeon Phi(TM) CPU 7250"/>'
    inside = model + memory(0, "0x1", 96) + memory(1, "0x0", gib) + CORE
    assert read_node(xml(inside).encode(), "test").numa[1].kind == kind


def test_cpus_whose_numa_node_was_left_out_borrow_one_of_their_package():
    def package(numa, *cpus):
        threads = "".join(f'<object type="PU" os_index="{cpu}"/>' for cpu in cpus)
        return f'<object type="Package">{numa}{threads}</object>'

    inside = package(memory(0, "0x1", 1), 0) + package(memory(3, "0x4", 1), 1, 2)
    node = read_node(xml(inside).replace('cpuset="0x1">', 'cpuset="0x7">').encode(), "test")
    assert [core.numa for core in node.cores] == [0, 3, 3]
    assert node.notes == ("no NUMA node holds CPU 1, so one is borrowed",)
