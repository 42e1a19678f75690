from dataclasses import replace

import pytest

from rankpin.mapper import plan
from tests.mapper.nodes import described, nvidia, real, site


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
