import json

import pytest

from rankpin.mapper import RankpinError, Request, plan
from tests.mapper.nodes import CORPUS, cpus_of, described, gpus_of, nvidia, real

NODE = described(cores=16, packages=2, l3=4, smt=2, gpus=nvidia(numa=[0, 0]))


@pytest.mark.needs("shared")
def test_every_recorded_plan_is_reproduced():
    cases = list(map(json.loads, (CORPUS / "mpibind-plans.jsonl").read_text().splitlines()))
    assert cases
    for case in cases:
        placed = plan(
            real(case["topology"].removesuffix(".xml")), ranks=case["n"], policy="mpibind"
        )
        ours = [
            {
                "cpus": list(rank.cpus),
                "threads": rank.threads,
                "gpus": [{"index": gpu.index, "pci": gpu.pci} for gpu in rank.gpus],
            }
            for rank in placed.ranks
        ]
        assert len(ours) == case["n"]  # also where mpibind crashed
        assert ours == (case["ranks"] or ours), (case["topology"], case["n"])


@pytest.mark.parametrize(
    ("count", "options", "environ", "cpus", "gpus"),
    [
        (2, "", {}, ["0-3", "4-7"], ["0", "1"]),
        (2, "gpu:0", {}, ["0-7", "8-15"], ["0-1", ""]),
        (2, "smt:2,gpu:0", {}, ["0-7,16-23", "8-15,24-31"], ["0-1", ""]),
        (1, "", {}, ["0-31"], ["0-1"]),
        (1, "greedy:0,verbose", {}, ["0-7"], ["0-1"]),
        (2, "", {"OMP_NUM_THREADS": "1"}, ["0", "4"], ["0", "1"]),
        (2, "", {"OMP_NUM_THREADS": "8"}, ["0-3,16-19", "4-7,20-23"], ["0", "1"]),
        (2, "", {"MPIBIND_RESTRICT": "2-5"}, ["2-3", "4-5"], ["0", "1"]),
        (1, "", {"MPIBIND_RESTRICT": "1", "MPIBIND_RESTRICT_TYPE": "mem"}, ["8-15"], [""]),
        (2, "", {"MPIBIND_RESTRICT": "900"}, ["0-3", "4-7"], ["0", "1"]),
        (2, "", {"MPIBIND_RESTRICT": "3,19"}, ["3", "19"], ["0", "1"]),
        (2, "smt:2", {"MPIBIND_RESTRICT": "0-1"}, ["0", "1"], ["0", "1"]),
        (2, "gpu:0", {"MPIBIND_RESTRICT": "8-11,16-19"}, ["8-11", "16-19"], ["", "0-1"]),
        (2, "off", {}, ["0-31", "0-31"], ["0-1", "0-1"]),
    ],
)
def test_options_and_variables(count, options, environ, cpus, gpus):
    placed = plan(NODE, Request(ranks=count, mpibind=options).inheriting(environ))
    assert (cpus_of(placed), gpus_of(placed)) == (cpus, gpus)


def test_a_restriction_may_be_in_a_file(tmp_path):
    file = tmp_path / "cpus"
    file.write_bytes(b"\xef\xbb\xbf# ours\r\n\r\n2-5\r\n0-1\r\n")
    assert Request(policy="mpibind").inheriting({"MPIBIND_RESTRICT": str(file)}).cpus == (
        2,
        3,
        4,
        5,
    )
    assert Request().inheriting({"MPIBIND_RESTRICT": str(file)}).cpus is None


def test_threads_are_pinned_and_memory_is_left_alone():
    rank = plan(NODE, policy="mpibind").ranks[1]
    assert (rank.memory.policy, rank.nics) == ("none", ())
    assert rank.env == {
        "CUDA_VISIBLE_DEVICES": "1",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "OMP_NUM_THREADS": "4",
        "OMP_PLACES": "threads",
        "OMP_PROC_BIND": "spread",
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mpibind": "smt:3"}, "allow 0 to 2"),
        ({"mpibind": "gready"}, "did you mean 'greedy'"),
        ({"policy": "mpibind", "cores_per_rank": 2}, "mpibind has no --cores-per-rank"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(RankpinError, match=message):
        plan(NODE, **options)


def test_the_first_core_left_by_a_restriction_sets_the_depth_of_all():
    placed = plan(NODE, ranks=2, cpus="7-15,24-31", mpibind="smt:1,gpu:0,greedy:0")
    assert [rank.threads for rank in placed.ranks] == [8, 8]
