"""This machine by each source, and made-up sysfs trees for the hardware that it lacks."""

import os
import subprocess
import sys

import pytest

from rankpin.mapper import RankpinError, load_node, plan
from rankpin.mapper.topology import live
from rankpin.mapper.topology.changeable import changeable_state
from rankpin.mapper.topology.narrowing import narrow

pytestmark = pytest.mark.needs("linux")


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")


def plug_in(root, path, kind, vendor, product, cpus, **more):
    folder = root / "sys/devices" / path
    write(
        folder, {"class": kind, "vendor": vendor, "device": product, "local_cpulist": cpus} | more
    )
    (root / "sys/bus/pci/devices").mkdir(parents=True, exist_ok=True)
    (root / "sys/bus/pci/devices" / folder.name).symlink_to(folder)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Two packages with alternating CPU numbers, CPU 5 offline, and no program on PATH."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    system = tmp_path / "sys/devices/system"
    write(system, {"cpu/online": "0-4", "node/online": "0-1"})
    for cpu in range(5):
        files = {"topology/physical_package_id": cpu % 2, "topology/thread_siblings_list": cpu}
        write(system / f"cpu/cpu{cpu}", files)
    for index, (cpus, row) in enumerate([("0,2,4", "10 32"), ("1,3", "32 10")]):
        files = {"cpulist": cpus, "distance": row, "meminfo": f"Node {index} MemTotal: 1024 kB"}
        write(system / f"node/node{index}", files)
    return tmp_path


@pytest.fixture
def nvidia_machine(machine):
    switch = "pci0000:80/0000:80:01.0/0000:81:00.0"
    plug_in(machine, "pci0000:00/0000:03:00.0", "0x030200", "0x10de", "0x2330", "0,2,4")
    plug_in(machine, f"{switch}/0000:82:00.0/0000:83:00.0", "0x030200", "0x10de", "0x2330", "1,3,5")
    port = {"infiniband/mlx5_0/ports/1/state": "4: ACTIVE"}
    plug_in(
        machine,
        f"{switch}/0000:82:01.0/0000:84:00.0",
        "0x020700",
        "0x15b3",
        "0x1021",
        "1,3",
        **port,
    )
    return machine


def test_sysfs(nvidia_machine):
    node = live.discover("sysfs", nvidia_machine)
    assert [(core.cpus[0], core.numa) for core in node.cores] == [
        (0, 0),
        (2, 0),
        (4, 0),
        (1, 1),
        (3, 1),
    ]
    assert node.distance(0, 1) == 32
    second = plan(node).ranks[1]
    assert (second.cpus, second.env["UCX_NET_DEVICES"]) == ((1, 3), "mlx5_0:1")


@pytest.mark.parametrize(("row", "near"), [("40 14 10", {1, 3}), ("20 20 10", set())])
def test_memory_without_cpus_is_local_to_the_nearest_if_there_is_one(machine, row, near):
    files = {"online": "0-2", "node2/distance": row, "node2/meminfo": "MemTotal: 4096 kB"}
    write(machine / "sys/devices/system/node", files)
    node = live.discover("sysfs", machine)
    assert node.numa[2].cpus == near
    assert plan(node, ranks=1).ranks[0].memory.nodes == (0, 1)


def test_without_hwloc_sysfs_is_read_and_says_so(machine, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyhwloc", None)
    assert live.discover(root=machine).notes[0].endswith("so this comes from sysfs")


def test_gpus_that_the_cgroup_hides_are_dropped_and_the_rest_renumbered(nvidia_machine):
    for minor, bus in enumerate(["03", "83"]):
        facts = f"Model: \t\t H100\nGPU UUID: \t GPU-{bus}\nDevice Minor: \t {minor}"
        write(nvidia_machine, {f"proc/driver/nvidia/gpus/0000:{bus}:00.0/information": facts})
    write(nvidia_machine, {"dev/nvidia1": ""})
    [gpu] = live.discover("sysfs", nvidia_machine).gpus
    assert (gpu.selector, gpu.uuid, gpu.model, gpu.cpus) == ("0", "GPU-83", "H100", {1, 3})


def test_mig_instances_are_found_under_their_parent(nvidia_machine):
    script = """#!/bin/sh
    if [ "$1" = -L ]; then
        echo 'GPU 0: H100 (UUID: GPU-a)'; echo 'GPU 1: H100 (UUID: GPU-b)'
        echo '  MIG 1g.10gb     Device  0: (UUID: MIG-c)'
    else
        echo '00000000:03:00.0, GPU-a, H100'; echo '00000000:83:00.0, GPU-b, H100'
    fi"""
    write(nvidia_machine, {"bin/nvidia-smi": script})
    (nvidia_machine / "bin/nvidia-smi").chmod(0o755)
    gpus = narrow(live.discover("sysfs", nvidia_machine), environ={}).gpus
    assert [(gpu.selector, gpu.cpus) for gpu in gpus] == [("0", {0, 2, 4}), ("MIG-c", {1, 3})]


def test_amd_gpus_take_the_drivers_order_and_partitions(machine):
    for bus, cpus in (("03", "0,2,4"), ("83", "1,3")):
        plug_in(machine, f"pci0000:{bus}/0000:{bus}:00.0", "0x120000", "0x1002", "0x74a1", cpus)
    for index, location in enumerate([0, 0x8300, 0x8301, 0x0300]):
        facts = f"simd_count {index}\nlocation_id {location}\ndrm_render_minor {128 + index}"
        write(machine, {f"sys/class/kfd/kfd/topology/nodes/{index}/properties": facts})
        write(machine, {f"dev/dri/renderD{128 + index}": ""})
    gpus = live.discover("sysfs", machine).gpus
    assert [(g.index, g.pci[5:7], g.part) for g in gpus] == [
        (0, "83", 0),
        (1, "83", 1),
        (2, "03", None),
    ]


@pytest.mark.parametrize(
    "source",
    [
        pytest.param("pyhwloc", marks=pytest.mark.needs("module:pyhwloc")),
        pytest.param("lstopo", marks=pytest.mark.needs("lstopo-no-graphics")),
    ],
)
def test_hwloc_agrees_with_sysfs_on_this_machine(source):
    ours, theirs = live.discover(source), live.discover("sysfs")
    assert ours.source == source
    assert ours.cores == theirs.cores
    assert [(n.index, n.cpus, n.kind) for n in ours.numa] == [
        (n.index, n.cpus, n.kind) for n in theirs.numa
    ]
    assert [(g.index, g.pci) for g in ours.gpus] == [(g.index, g.pci) for g in theirs.gpus]


def test_the_live_node_obeys_affinity(monkeypatch):
    last = max(os.sched_getaffinity(0))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {last})
    assert load_node().cpus == {last}
    assert len(load_node(site="polaris").cpus) == 64


def test_an_unknown_source_lists_the_known(monkeypatch):
    monkeypatch.setenv("RANKPIN_TOPOLOGY_SOURCE", "hwloc")
    with pytest.raises(RankpinError, match="pyhwloc, lstopo, sysfs"):
        load_node()


def test_of_ranks_that_start_together_one_looks_and_none_imports_a_package(tmp_path):
    program = """if True:
        import sys, time
        before = set(sys.modules)
        from rankpin.mapper import plan
        from rankpin.mapper.topology import live
        look = live.discover
        live.discover = lambda source: print("looked") or time.sleep(0.3) or look(source)
        plan(live.live_node())
        loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(*loaded - sys.stdlib_module_names)
    """
    environ = os.environ | {"RANKPIN_CACHE": str(tmp_path), "RANKPIN_TOPOLOGY_SOURCE": "sysfs"}
    argv = [sys.executable, "-c", program]
    ranks = [
        subprocess.Popen(argv, env=environ, stdout=subprocess.PIPE, text=True) for _ in range(4)
    ]
    words = [word for rank in ranks for word in rank.communicate()[0].split()]
    assert sorted(words) == ["looked", *["rankpin"] * 4]


def test_a_damaged_cache_is_replaced_and_an_earlier_boots_removed(tmp_path, monkeypatch):
    monkeypatch.setenv("RANKPIN_CACHE", str(tmp_path))
    monkeypatch.setenv("RANKPIN_TOPOLOGY_SOURCE", "sysfs")
    node = live.live_node()
    [file] = tmp_path.glob("*/*.json")
    file.write_text("{")
    file.with_name("earlier-0.json").write_text("{}")
    assert live.live_node() == node
    assert list(tmp_path.glob("*/*.json")) == [file]
    assert load_node(file) == node


def test_a_node_found_under_hwlocs_settings_is_not_used_without_them(tmp_path, monkeypatch):
    monkeypatch.setenv("RANKPIN_CACHE", str(tmp_path))
    crippled, whole = load_node("core:1 pu:1"), load_node("pack:2 core:4 pu:2")
    monkeypatch.setattr(
        live, "discover", lambda _: crippled if "HWLOC_COMPONENTS" in os.environ else whole
    )
    monkeypatch.setenv("HWLOC_COMPONENTS", "-x86,-linux,-pci")
    assert live.live_node() == crippled
    monkeypatch.delenv("HWLOC_COMPONENTS")
    assert live.live_node() == whole


@pytest.mark.parametrize(
    "name",
    [
        "sys/class/infiniband/mlx5_0/ports/1/state",
        "sys/class/drm/card1/device/current_compute_partition",
        "proc/driver/nvidia/capabilities/gpu0/mig/gi1/ci0/access",
    ],
)
def test_ports_and_partitions_are_part_of_the_changeable_state(tmp_path, name):
    file, states = tmp_path / name, []
    file.parent.mkdir(parents=True)
    for text in ("before", "after", "before"):
        file.write_text(text)
        states.append(changeable_state({}, str(tmp_path)))
    assert states[0] == states[2] != states[1]
