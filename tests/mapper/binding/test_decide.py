from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankpin.common.errors import RankpinError
from rankpin.mapper.binding import assigned_gpus
from rankpin.mapper.binding.allocation import Allocation
from rankpin.mapper.binding.assignment import assignment
from rankpin.mapper.binding.decide import decide
from rankpin.mapper.binding.local_rank import OPEN_MPI, SLURM, TORCHRUN, LocalRank
from rankpin.mapper.request import Request
from tests.mapper.binding.samples import NODE, variables

GPUS = "CUDA_VISIBLE_DEVICES"


def decided(
    index,
    size,
    inherited="",
    *,
    launcher=SLURM,
    node=NODE,
    strict=False,
    asked=None,
    program=(),
    **given,
):
    allocation = Allocation(set(range(16)), set(), "", [])
    vars(allocation).update({"mems": "0-3", "confined": False, "quota": None} | given)
    environ = variables(inherited) if isinstance(inherited, str) else inherited
    local = LocalRank(launcher, index, size, daemon=0)
    return decide(
        node, Request(**asked or {}), local, allocation, environ, strict=strict, program=program
    )


def test_each_rank_takes_its_own_part_of_one_plan():
    bindings = [decided(index, 4) for index in range(4)]
    assert [b.cpus for b in bindings] == [[4, 5], [6, 7], [0, 1], [2, 3]]
    assert [(b.policy, b.nodes) for b in bindings] == [("preferred", [n]) for n in (2, 3, 0, 1)]
    assert [b.changes[GPUS] for b in bindings] == ["0", "1", "2", "3"]
    assert [b.reports for b in bindings] == [True, False, False, False]


@pytest.mark.parametrize("names", [("2", "3"), ("GPU-2f", "GPU-3f")])
def test_a_shared_nodes_gpus_are_dealt_by_the_names_that_were_inherited(names):
    bindings = [decided(i, 2, f"{GPUS}={','.join(names)}", cpus=[0, 1, 2, 3]) for i in range(2)]
    assert [(b.cpus, b.changes[GPUS]) for b in bindings] == [([0, 1], names[0]), ([2, 3], names[1])]


def test_mig_names_are_passed_on_unchanged():
    names = [f"MIG-00000000-0000-0000-0000-00000000000{i}" for i in range(2)]
    assert [decided(i, 2, f"{GPUS}={','.join(names)}").changes[GPUS] for i in range(2)] == names


def test_memory_stays_inside_the_cgroup():
    assert set(decided(0, 4, mems="0-1").nodes) <= {0, 1}


def test_under_torchrun_device_i_is_beside_rank_i():
    binding = decided(
        2,
        4,
        "OMP_NUM_THREADS=1",
        launcher=TORCHRUN,
        defaults=["OMP_NUM_THREADS"],
        opens_local_rank=True,
    )
    assert binding.cpus == [0, 1]
    assert binding.changes.get(GPUS, "0,1,2,3") == "0,1,2,3"
    assert binding.changes["OMP_NUM_THREADS"] == "2"


def test_the_users_thread_count_wins_but_an_outer_rankpins_does_not():
    assert "OMP_NUM_THREADS" not in decided(0, 4, "OMP_NUM_THREADS=7").changes
    outer = {name: value for name, value in decided(0, 1).changes.items() if value}
    assert outer["OMP_NUM_THREADS"] == "8"
    assert decided(0, 4, outer, launcher=OPEN_MPI).changes["OMP_NUM_THREADS"] == "2"


def test_a_policy_left_by_srun_is_undone_for_first_touch():
    assert decided(0, 2).policy is None
    assert decided(0, 2, "SLURM_MEM_BIND_TYPE=local").policy == "default"


def test_a_rank_that_owns_a_gpu_moves_beside_it():
    binding = decided(0, 4, f"{GPUS}=3", gpu_binding="distinct", own_cpus=[6])
    assert (binding.cpus, binding.gpus, binding.warnings) == ([2, 3], [NODE.gpus[3].pci], [])
    assert GPUS not in binding.changes
    assert assignment(binding.changes).rank.rank == 0


def test_a_wrapper_that_deals_gpus_in_order_gets_the_usual_plan():
    handed = [decided(i, 4, f"{GPUS}={i}", gpu_binding="wrapper") for i in range(4)]
    assert [b.cpus for b in handed] == [decided(i, 4).cpus for i in range(4)]


def test_a_handed_gpu_that_is_far_is_said_to_be():
    handed = {"inherited": f"{GPUS}=0", "gpu_binding": "shared", "own_cpus": [0, 1]}
    [warning] = decided(0, 2, **handed).warnings
    assert "far from GPU 0000:41:00.0" in warning
    with pytest.raises(RankpinError, match="use --gpus-per-node"):
        decided(0, 2, **handed, strict=True)


def cpus_of_all(handed, dealer, confined):
    """Of ranks that were each handed these GPUs, which a cgroup would number from 0."""
    for index, gpus in enumerate(handed):
        own = [replace(NODE.gpus[gpu], index=i, selector=str(i)) for i, gpu in enumerate(gpus)]
        node = replace(NODE, gpus=tuple(own)) if confined else NODE
        listed = ",".join(map(str, range(len(gpus)) if confined else gpus))
        given = {"node": node, "gpu_binding": dealer, "confined": confined}
        yield from decided(index, len(handed), f"{GPUS}={listed}", **given).cpus


@settings(max_examples=20)
@given(st.lists(st.integers(0, 3), min_size=2, max_size=8))
def test_ranks_that_may_share_gpus_never_share_cpus(handed):
    for dealer, confined in (("wrapper", False), ("shared", False), ("shared", True)):
        cpus = list(cpus_of_all([[gpu] for gpu in handed], dealer, confined))
        assert len(cpus) == len(set(cpus))


@pytest.mark.parametrize("confined", [False, True])
def test_ranks_with_gpus_of_their_own_never_share_cpus(monkeypatch, confined):
    monkeypatch.setattr(assigned_gpus, "_gpus_on_bus", lambda: NODE.gpus)
    beside = list(cpus_of_all([[3], [0], [2], [1]], "distinct", confined))
    assert beside == [2, 3, 4, 5, 0, 1, 6, 7]
    for handed in ([[0, 2], [1, 3]], [[1], [0]]):
        assert sorted(cpus_of_all(handed, "distinct", confined)) == list(range(8))


AMD = replace(NODE, gpus=tuple(replace(gpu, vendor="amd") for gpu in NODE.gpus))


@pytest.mark.parametrize(
    ("node", "inherited", "changed"),
    [
        (NODE, "", {}),
        (NODE, f"{GPUS}=3,1", {}),
        (AMD, "HIP_VISIBLE_DEVICES=0,1", {}),
        # As Slurm sets them, HIP would find nothing.
        (AMD, f"ROCR_VISIBLE_DEVICES=2,3 {GPUS}=2,3", {"ROCR_VISIBLE_DEVICES": "2,3", GPUS: None}),
    ],
)
def test_working_gpu_lists_are_left_alone_where_nothing_is_hidden(node, inherited, changed):
    changes = decided(0, 2, inherited, node=node, asked={"all_gpus_visible": True}).changes
    assert {name: value for name, value in changes.items() if "VISIBLE" in name} == changed


def test_jax_is_told_of_the_devices_that_remain():
    name = "JAX_LOCAL_DEVICE_IDS"
    assert [decided(1, size).changes[name] for size in (2, 4)] == ["0,1", "0"]
    assert name not in decided(1, 4, f"{name}=0").changes
    assert name not in decided(1, 4, opens_local_rank=True).changes


def test_mvapich_is_kept_from_binding_again_unless_the_user_wants_it():
    assert decided(0, 4).changes["MV2_ENABLE_AFFINITY"] == "0"
    assert "MV2_ENABLE_AFFINITY" not in decided(0, 4, "MV2_ENABLE_AFFINITY=1").changes


@pytest.mark.parametrize(
    "given", [{"asked": {"threads_per_rank": "none"}}, {"program": ["gmx", "mdrun", "-nt", "1"]}]
)
def test_thread_variables_can_be_left_alone(given):
    binding = decided(0, 4, **given)
    assert binding.cpus == [4, 5]
    assert not [name for name in binding.changes if "THREADS" in name or "OMP_" in name]


def test_a_quota_is_divided_between_the_ranks_unless_threads_were_asked_for():
    first, second = (decided(index, 2, quota=5.0) for index in range(2))
    assert (first.changes["OMP_NUM_THREADS"], len(first.cpus)) == ("2", 4)
    assert (len(first.warnings), second.warnings) == (1, [])
    assert decided(0, 2, quota=5.0, asked={"threads_per_rank": 4}).changes["OMP_NUM_THREADS"] == "4"


def test_mps_clients_name_their_gpu_by_uuid_since_the_daemon_renumbers():
    binding = decided(3, 4, f"{GPUS}=1,3", asked={"mps": True})
    assert (list(binding.mps.values()), binding.changes[GPUS]) == (["GPU-1f", "GPU-3f"], "GPU-3f")


def test_ranks_of_one_plan_have_one_digest_and_other_plans_another():
    digests = [decided(i, 4).lineage[0].partition(":")[0] for i in range(4)]
    assert len(set(digests)) == 1
    assert not decided(0, 4, asked={"cores_per_rank": 1}).lineage[0].startswith(digests[0])
