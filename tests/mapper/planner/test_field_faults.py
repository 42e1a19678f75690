"""Planning faults that users of other tools report, each with its right result."""

from collections import Counter
from dataclasses import replace

import pytest

from rankpin.mapper import load_node, plan
from rankpin.mapper.topology.narrowing import narrow
from tests.mapper.nodes import cpus_of, described, gpus_of, memories_of, nvidia, real, site

shared = pytest.mark.needs("shared")


def assert_beside_their_gpus(node, placed):
    for rank in placed.ranks:
        assert all(node.gpus[gpu.index].cpus & set(rank.cpus) for gpu in rank.gpus)


def test_threads_are_not_pinned_unasked():
    assert "OMP_PROC_BIND" not in plan(site("polaris")).ranks[0].env
    assert plan(site("polaris"), pin_threads=True).ranks[0].env["OMP_PROC_BIND"] == "spread"


@shared
def test_one_pci_address_with_many_gpus():
    node = real("tuolumne-mi300a-cpx")
    placed = plan(node, ranks=24)
    assert [rank.env["ROCR_VISIBLE_DEVICES"] for rank in placed.ranks] == list(map(str, range(24)))
    assert all(node.gpus[rank.rank].cpus >= set(rank.cpus) for rank in placed.ranks)


def test_cpus_are_os_numbers():
    assert cpus_of(plan(narrow(site("juwels-booster"), cpus=[46, 47]), ranks=2, order="cpu")) == [
        "46",
        "47",
    ]


@shared
def test_gpu_order_is_not_cpu_order():
    assert gpus_of(plan(real("tioga-mi250x"), ranks=4, order="cpu")) == ["4-5", "2-3", "6-7", "0-1"]


@shared
@pytest.mark.parametrize("name", ["turin-h200x4", "juwels-booster-a100"])
def test_gpus_on_some_domains_only_or_seen_only_as_pci_devices(name):
    placed = plan(real(name), ranks=4)
    assert [rank.env["CUDA_VISIBLE_DEVICES"] for rank in placed.ranks] == list("0123")
    assert_beside_their_gpus(real(name), placed)


@pytest.mark.parametrize("count", [2, 8, 16])
def test_a_program_that_picks_the_device_of_its_local_rank(count):
    placed = plan(site("lumi-g"), ranks=count, all_gpus_visible=True)
    assert gpus_of(placed) == [str(rank % 8) for rank in range(count)]
    assert {rank.env["ROCR_VISIBLE_DEVICES"] for rank in placed.ranks} == {"0,1,2,3,4,5,6,7"}
    assert_beside_their_gpus(site("lumi-g"), placed)


def test_a_shared_node():
    node = narrow(load_node("pack:1 l3:4 core:8 pu:1"), cpus=[2, 26, 28, 29])
    assert cpus_of(plan(node, ranks=2)) == ["2,26", "28-29"]


def test_uuids_and_mig_names_are_passed_on():
    node = described(cores=8, numa=2, gpus=nvidia(numa=[0, 1]))
    first, second = node.gpus
    gpus = (replace(first, uuid="GPU-aaaa"), replace(second, uuid="GPU-bb", instances=("MIG-1",)))
    names = ["GPU-aa", "MIG-1", "MIG-GPU-bb/2/0", "MIG-00000000-0"]
    node = narrow(replace(node, gpus=gpus), environ={"CUDA_VISIBLE_DEVICES": ",".join(names)})
    placed = plan(node)
    assert [rank.env["CUDA_VISIBLE_DEVICES"] for rank in placed.ranks] == names
    assert [rank.memory.nodes for rank in placed.ranks[:3]] == [(0,), (1,), (1,)]
    assert "where MIG-00000000-0 is attached is unknown" in placed.notes


def test_stacked_amd_filters_are_cleared():
    inherited = {"CUDA_VISIBLE_DEVICES": "1"}
    [rank] = plan(narrow(site("lumi-g"), environ=inherited)).ranks
    changes = rank.environment(inherited)
    assert (changes["ROCR_VISIBLE_DEVICES"], changes["CUDA_VISIBLE_DEVICES"]) == ("1", None)


def test_a_nic_under_the_other_l3_of_the_domain():
    nics = {"fabric": "slingshot", "names": ["cxi0", "cxi1"], "l3": [1, 2]}
    node = described(cores=16, numa=2, l3=4, gpus=nvidia(l3=[0, 0]), nics=nics)
    assert [rank.nics for rank in plan(node, cpus="0-3").ranks] == [("cxi0",), ("cxi0",)]


def test_ranks_equally_near_several_nics_are_spread():
    node = described(cores=12, nics={"fabric": "infiniband", "numa": [0, 0, 0]})
    assert set(Counter(rank.nics for rank in plan(node, ranks=6).ranks).values()) == {2}


@shared
def test_numa_nodes_without_cpus_or_without_memory():
    assert memories_of(plan(real("sierra-v100-v1"), ranks=1)) == ["first-touch 0,8"]
    placed = plan(real("threadripper-mixed-v1"), ranks=4, gpus_per_rank=0)
    assert {rank.memory.nodes for rank in placed.ranks} == {(0,), (2,)}


def test_a_few_cores_with_every_gpu():
    placed = plan(narrow(site("dgx-h100"), cpus=[0, 1, 2, 3]), ranks=4)
    assert sorted(cpus_of(placed)) == list("0123")
    assert gpus_of(placed) == ["0-1", "2-3", "4-5", "6-7"]
    assert "remote GPU: ranks 2-3 on another package than GPUs 4-7" in placed.notes


def test_a_few_gpus():
    placed = plan(narrow(site("dgx-h100"), environ={"CUDA_VISIBLE_DEVICES": "6,1"}))
    assert (gpus_of(placed), cpus_of(placed)) == (["1", "6"], ["0-55", "56-111"])


@pytest.mark.parametrize(
    ("name", "environ", "selectors"),
    [
        ("dgx-h100", {"CUDA_VISIBLE_DEVICES": "3, 1,-1,2"}, "3 1"),
        ("dgx-h100", {"CUDA_VISIBLE_DEVICES": ""}, ""),
        ("dgx-h100", {"CUDA_VISIBLE_DEVICES": "NoDevFiles"}, ""),
        ("lumi-g", {"ROCR_VISIBLE_DEVICES": "4,5,6", "HIP_VISIBLE_DEVICES": "2,0"}, "6 4"),
        ("lumi-g", {"ROCR_VISIBLE_DEVICES": "4,5", "CUDA_VISIBLE_DEVICES": "4,5"}, "4 5"),
        ("aurora", {"ZE_AFFINITY_MASK": "1,2.1"}, "1.0 1.1 2.1"),
        ("aurora", {"ZE_AFFINITY_MASK": "5,10"}, "5 10"),
        ("aurora", {"ZE_AFFINITY_MASK": "5", "ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE"}, "5"),
    ],
)
def test_inherited_filters_are_read_as_the_runtime_reads_them(name, environ, selectors):
    assert [gpu.selector for gpu in narrow(site(name), environ=environ).gpus] == selectors.split()
