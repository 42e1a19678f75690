from dataclasses import replace

import pytest

from rankpin.mapper import Nic, plan
from rankpin.mapper.topology.loading import read_node
from tests.mapper.nodes import CORPUS, described, nvidia, real, site


def values(placed, name):
    return [rank.env.get(name) for rank in placed.ranks]


def on_fabric(fabric, names):
    nics = {"fabric": fabric, "names": names, "numa": [0, 1]}
    return described(cores=4, numa=2, gpus=nvidia(numa=[0, 1]), nics=nics)


def test_the_users_own_settings_win():
    rank = plan(site("dgx-h100"), pin_threads="yes").ranks[1]
    assert rank.environment({})["OPENBLAS_NUM_THREADS"] == "14"
    own = {"OMP_NUM_THREADS": "3", "KMP_AFFINITY": "compact", "UCX_NET_DEVICES": "all"}
    assert rank.environment(own).keys() == {
        "CUDA_VISIBLE_DEVICES",
        "CUDA_DEVICE_ORDER",
        "NCCL_IB_HCA",
    }


def test_no_gpu_means_none_is_visible():
    assert values(plan(site("polaris"), ranks=1, gpus_per_rank=0), "CUDA_VISIBLE_DEVICES") == [""]
    assert values(plan(described(cores=1)), "CUDA_VISIBLE_DEVICES") == [None]


def test_ucx_gets_the_ranks_nic_but_nccl_the_same_list_everywhere():
    placed = plan(on_fabric("infiniband", ["mlx5_1", "mlx5_10"]))
    assert values(placed, "UCX_NET_DEVICES") == ["mlx5_1:1", "mlx5_10:1"]
    assert values(placed, "NCCL_IB_HCA") == ["=mlx5_1:1,mlx5_10:1"] * 2


def test_cray_mpich_gets_one_map_of_all_local_ranks():
    placed = plan(site("frontier"), order="cpu")
    assert set(values(placed, "MPICH_OFI_NIC_POLICY")) == {"USER"}
    assert set(values(placed, "MPICH_OFI_NIC_MAPPING")) == {"0:6,7;1:2,3;2:0,1;3:4,5"}
    assert "MPICH_OFI_NIC_MAPPING" not in placed.ranks[0].environment(
        {"MPICH_OFI_NIC_POLICY": "GPU"}
    )


@pytest.mark.parametrize(
    ("fabric", "names", "variables"),
    [
        ("omnipath", ["hfi1_0", "hfi1_1"], {"FI_OPX_HFI_SELECT": "1"}),
        ("roce", ["bnxt_re0", "bnxt_re1"], {"NCCL_IB_HCA": "=bnxt_re0:1,bnxt_re1:1"}),
        ("efa", ["rdmap0", "rdmap1"], {}),
        ("infiniband", [], {}),
        ("infiniband", ["a,b", "^c"], {}),
    ],
)
def test_a_library_is_told_only_what_it_can_use(fabric, names, variables):
    node = on_fabric(fabric, names)
    assert plan(node).ranks[1].env == plan(node, nic="none").ranks[1].env | variables


def test_a_port_that_is_down_is_never_forced():
    node = on_fabric("infiniband", ["mlx5_0", "mlx5_1"])
    placed = plan(replace(node, nics=(replace(node.nics[0], up=False), node.nics[1])))
    assert values(placed, "UCX_NET_DEVICES") == [None, "mlx5_1:1"]
    assert values(placed, "NCCL_IB_HCA") == ["=mlx5_1:1"] * 2
    assert placed.notes == ("down, so left out of the NIC variables: mlx5_0",)


@pytest.mark.needs("shared")
def test_the_nic_behind_the_gpus_switch_wins():
    nics = [rank.nics for rank in plan(real("genoa-mi300x8")).ranks]
    assert nics == [(f"bnxt_re{index}",) for index in range(8)]


def with_management_ports(beside):
    """Four GPUs, `beside` of them with a RoCE NIC on their switch, and one InfiniBand card."""
    node = described(cores=8, numa=2, gpus=nvidia(numa=[0, 0, 1, 1]))
    gpus = [replace(gpu, bridges=(f"host{gpu.index}", f"port{gpu.index}")) for gpu in node.gpus]
    nics = [Nic(f"mlx5_{i}", f"0000:30:00.{i}", "infiniband", gpus[0].cpus) for i in (0, 1)]
    for gpu in gpus:
        bridges = gpu.bridges if gpu.index < beside else ()
        nics.append(Nic(f"roce{gpu.index}", f"0000:4{gpu.index}:00.0", "roce", gpu.cpus, bridges))
    return replace(node, gpus=tuple(gpus), nics=tuple(nics))


@pytest.mark.parametrize("options", [{}, {"gpus": "2"}])
def test_the_fabric_beside_the_gpus_wins_over_a_management_port(options):
    for rank in plan(with_management_ports(beside=4), **options).ranks:
        assert rank.nics == (f"roce{rank.gpus[0].index}",)
        assert "UCX_NET_DEVICES" not in rank.env
        assert "mlx5" not in rank.env["NCCL_IB_HCA"]


@pytest.mark.parametrize("beside", [0, 1])
def test_no_variable_where_the_fabric_is_unclear(beside):
    node = with_management_ports(beside)
    assert plan(node).ranks == plan(node, nic="none").ranks
    assert plan(node).notes == ("no NIC is chosen: the GPUs' fabric could be infiniband or roce",)


@pytest.mark.needs("shared")
def test_management_ports_on_a_real_node():
    text = (CORPUS / "genoa-mi300x8.xml").read_text().replace("0200 [15b3:", "0207 [15b3:")
    node = read_node(text.encode(), "test")
    assert [nic.fabric for nic in node.nics[:2]] == ["infiniband"] * 2
    assert plan(node).ranks == plan(real("genoa-mi300x8")).ranks
    for gpu in range(8):
        assert plan(node, gpus=[gpu]).ranks[0].nics in [(f"bnxt_re{gpu}",), ()]


@pytest.mark.parametrize(
    ("options", "devices"),
    [
        ({"ranks": 1, "gpus_per_rank": 0}, ["a:1,b:1,c:1,d:1"]),
        ({"ranks": 4, "gpus_per_rank": 0}, ["a:1,b:1", "b:1,a:1", "c:1,d:1", "d:1,c:1"]),
        ({"ranks": 2}, ["a:1,b:1", "c:1,d:1"]),
        ({"ranks": 4}, ["a:1", "b:1", "c:1", "d:1"]),
    ],
)
def test_ucx_keeps_the_rails_that_are_equally_near(options, devices):
    nics = {"fabric": "infiniband", "names": list("abcd"), "numa": [0, 0, 1, 1]}
    node = described(cores=4, numa=2, gpus=nvidia(numa=[0, 1]), nics=nics)
    assert values(plan(node, **options), "UCX_NET_DEVICES") == devices


@pytest.mark.needs("shared")
def test_two_vendors_in_one_node_do_not_hide_each_others_gpu():
    placed = plan(real("threadripper-mixed-v1"))
    assert values(placed, "CUDA_VISIBLE_DEVICES") == ["0", ""]
    assert values(placed, "ROCR_VISIBLE_DEVICES") == ["", "0"]
    assert values(placed, "HIP_VISIBLE_DEVICES") == [None, "0"]


@pytest.mark.needs("shared")
@pytest.mark.parametrize(
    ("form", "unit", "masks", "hierarchy"),
    [
        ("composite", "auto", "0 1 2 3", "COMPOSITE"),
        ("composite", "tiles", "0.0 0.1 1.0 1.1 2.0 2.1 3.0 3.1", "COMPOSITE"),
        ("flat", "auto", "0 1 2 3 4 5 6 7", "FLAT"),
        ("flat", "cards", "0 1 2 3", "COMPOSITE"),
    ],
)
def test_intel_cards_or_tiles(form, unit, masks, hierarchy):
    placed = plan(real(f"pvc-{form}-handmade"), intel_gpus=unit)
    assert values(placed, "ZE_AFFINITY_MASK") == masks.split()
    assert set(values(placed, "ZE_FLAT_DEVICE_HIERARCHY")) == {hierarchy}
    assert set(values(placed, "ZE_ENABLE_PCI_ID_DEVICE_ORDER")) == {"1"}
