import pytest

from rankpin.mapper import RankpinError, plan
from rankpin.mapper.topology.narrowing import narrow
from tests.mapper.nodes import cpus_of, described, gpus_of, memories_of, nvidia, site

NODE = described(cores=32, packages=2, numa=4, l3=8, smt=2, hbm_gib=64, gpus=nvidia(numa=[3, 1]))


@pytest.mark.parametrize(
    ("options", "cpus", "gpus"),
    [
        ({}, ["16-31", "0-15"], ["0", "1"]),
        ({"order": "cpu"}, ["0-15", "16-31"], ["1", "0"]),
        ({"cores_per_rank": 3}, ["24-26", "8-10"], ["0", "1"]),
        ({"cores_per_rank": 10}, ["16-17,24-31", "0-1,8-15"], ["0", "1"]),
        ({"cores_per_rank": 2, "smt": 2}, ["24-25,56-57", "8-9,40-41"], ["0", "1"]),
        ({"cores_per_rank": 1, "threads_per_rank": 2}, ["24,56", "8,40"], ["0", "1"]),
        ({"gpu_local": True}, ["24-31", "8-15"], ["0", "1"]),
        ({"gpu_local": True, "reserve_per_l3": 1}, ["25-27,29-31", "9-11,13-15"], ["0", "1"]),
        ({"gpu_local": True, "reserve_per_domain": 2}, ["26-31", "10-15"], ["0", "1"]),
        ({"cpus": "8-11,24-30"}, ["24-30", "8-11"], ["0", "1"]),
        ({"cpus": [8, 9, 10, 11, *range(24, 31)], "equal": True}, ["24-27", "8-11"], ["0", "1"]),
        ({"gpus": "1", "ranks": 2}, ["0-7", "8-15"], ["1", "1"]),
        ({"numa": "1,2"}, ["16-23", "8-15"], ["0", "1"]),
        ({"gpus_per_rank": 2}, ["0-31"], ["0-1"]),
        ({"gpus_per_rank": "none"}, ["0-7", "8-15", "16-23", "24-31"], [""] * 4),
        ({"policy": "remote"}, ["0-15", "16-31"], ["0", "1"]),
    ],
)
def test_controls(options, cpus, gpus):
    placed = plan(NODE, **options)
    assert (cpus_of(placed), gpus_of(placed)) == (cpus, gpus)


@pytest.mark.parametrize(
    ("memory", "one_domain", "two_domains"),
    [
        ("auto", "preferred 3", "first-touch 2-3"),
        ("preferred", "preferred 3", "preferred 2-3"),
        ("bind", "bind 3", "bind 2-3"),
        ("interleave", "interleave 3", "interleave 2-3"),
        ("hbm", "preferred 7", "preferred 6-7"),
        ("none", "none ", "none "),
    ],
)
def test_memory_policies(memory, one_domain, two_domains):
    assert memories_of(plan(NODE, memory=memory, gpu_local=True))[0] == one_domain
    assert memories_of(plan(NODE, memory=memory))[0] == two_domains


def test_memory_that_the_job_lacks_is_borrowed_from_the_same_package():
    placed = plan(narrow(NODE, mems=[0, 2]), gpu_local=True)
    assert memories_of(placed) == ["preferred 2", "preferred 0"]


def test_remote_ranks_have_cores_and_memory_on_the_other_package():
    node = site("juwels-booster")
    usual, remote = plan(node), plan(node, policy="remote")
    for near, far in zip(usual.ranks, remote.ranks, strict=True):
        assert (near.gpus, len(near.cpus)) == (far.gpus, len(far.cpus))
        memory = node.packages_of(node.numa_node(far.memory.nodes[0]).cpus)
        assert node.packages_of(near.cpus) != node.packages_of(far.cpus) == memory
    assert memories_of(plan(described(cores=4, numa=2), policy="remote")) == [
        "preferred 1",
        "preferred 0",
    ]
    assert "nothing is remote" in plan(described(cores=4), policy="remote").notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ranks": 4, "cores_per_rank": 9}, "needs 36 cores, but 32 can be used; use -c 8 or -n 3"),
        ({"ranks": 2, "gpus_per_rank": 2}, "needs 4 GPUs, .* use -n 1 or --gpus-per-rank 1"),
        ({"smt": 4}, "have 2 hardware threads; use --smt 2"),
        ({"cpus": "60-70"}, "CPUs 64-70 cannot be used; choose from 0-63"),
        ({"gpus": "2"}, "GPU 2 cannot be used; choose from 0-1"),
        ({"numa": "9"}, "NUMA node 9 cannot be used; choose from 0-7"),
        ({"reserve_per_l3": 4}, "at most 3 would fit"),
        ({"numa": "0", "gpu_local": True}, "--gpu-local leaves no core"),
        ({"ranks": 0}, "ranks: expected a whole number from 1"),
        ({"ranks": 10**9}, "from 1 to 16384"),
        ({"order": "gpus"}, "did you mean 'gpu'.*choose from gpu, cpu"),
        ({"core_per_rank": 1}, "did you mean 'cores_per_rank'"),
        ({"cpus": "3-1"}, "expected a list such as 0-3,8"),
    ],
)
def test_refusals_say_what_would_fit(options, message):
    with pytest.raises(RankpinError, match=message):
        plan(NODE, **options)


def test_hbm_is_refused_where_there_is_none():
    with pytest.raises(RankpinError, match="no HBM"):
        plan(site("lumi-g"), memory="hbm")


@pytest.mark.parametrize(
    ("options", "note"),
    [
        ({"gpu_local": True, "cores_per_rank": 7}, "2 idle cores (CPUs 15,31): -c needs no more"),
        ({"cpus": "0-1", "ranks": 3}, "share cores: 3 ranks on 2 cores"),
        ({"cpus": "0-15"}, "remote GPU: rank 0 on another package than GPU 0"),
        ({"ranks": 4}, "up to 2 ranks on one GPU, for GPUs 0-1"),
        ({"threads_per_rank": 99}, "more threads than CPUs for ranks 0-1"),
    ],
)
def test_notes_say_what_was_given_up(options, note):
    assert note in "\n".join(plan(NODE, **options).notes)
    assert plan(NODE).notes == ()


def test_reserving_per_l3_on_a_node_without_one_says_what_it_did():
    placed = plan(described(cores=8, packages=2), reserve_per_l3=1)
    assert cpus_of(placed) == ["1-3", "5-7"]
    assert "acts on each package" in placed.notes[0]
