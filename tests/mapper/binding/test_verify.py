from dataclasses import replace

import pytest

from rankpin.mapper.binding.assignment import Assignment
from rankpin.mapper.binding.observe import Observation, Thread, VisibleGpu
from rankpin.mapper.binding.verify import findings
from rankpin.mapper.placement import GpuId, Memory, Rank

PCI = "0000:41:00.0"
ENV = {"CUDA_VISIBLE_DEVICES": "0"}
PLANNED = Rank(1, (4, 5), 2, Memory("preferred", (1,)), (GpuId(0, PCI),), env=ENV)


def threads(*masks):
    return tuple(Thread(id, mask) for id, mask in enumerate(masks))


RIGHT = Observation(
    host="n1",
    pid=1,
    command="app",
    launcher="Slurm",
    rank=5,
    ranks=8,
    local_rank=1,
    local_ranks=4,
    threads=threads((4, 5), (4, 5)),
    cores=(4, 5),
    policy="preferred",
    nodes=(1,),
    pages_kib=(3000, 90_000),
    gpu_variables=ENV,
    gpus=(VisibleGpu(PCI, "local"),),
    gpu_source="driver",
    planned=Assignment(PLANNED, "Slurm", 4),
    denied=None,
)
PINNED = Assignment(replace(PLANNED, env=ENV | {"OMP_PLACES": "{4},{5}"}), "Slurm", 4)


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"planned": None},
        {"threads": threads((4,), (5,))},
        {"threads": threads((4,)), "planned": PINNED},  # its team has yet to start
        {"gpus": (VisibleGpu(PCI, "package"),)},  # as the plan chose
        {"gpus": (VisibleGpu("0000:01:00.0", "remote"), VisibleGpu(PCI, "local"))},
    ],
)
def test_a_right_binding_passes(change):
    assert findings([replace(RIGHT, **change)]) == []


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        ({"threads": threads((4, 5), (5, 6))}, "cpus", "CPUs 4-6, but the plan has 4-5 (1 of 2"),
        ({"threads": threads((4,))}, "cpus", "narrowed to CPUs 4"),
        ({"threads": threads((4,), (4,)), "planned": PINNED}, "cpus", "narrowed to CPUs 4"),
        ({"policy": "default", "nodes": ()}, "policy", "default, but the plan has preferred 1"),
        ({"nodes": (0,)}, "policy", "preferred 0, but the plan has preferred 1"),
        ({"denied": "it was denied"}, "policy", "not bound in full: it was denied"),
        ({"pages_kib": (60_000, 40_000)}, "pages", "60% of its pages on NUMA node 0"),
        ({"gpu_variables": {}}, "gpus", "CUDA_VISIBLE_DEVICES unset"),
        ({"gpus": (VisibleGpu("0000:61:00.0", "local"),)}, "gpus", "shown GPU 0000:61:00.0"),
        ({"gpus": ()}, "gpus", "shown no GPU"),
        ({"gpus": (VisibleGpu(PCI, "remote"),)}, "distance", "on another package"),
        ({"gpus": (VisibleGpu(PCI, "package"),), "planned": None}, "distance", "another NUMA"),
    ],
)
def test_each_fault_is_found_and_names_its_rank(change, kind, words):
    [finding] = findings([replace(RIGHT, **change)])
    assert finding.kind == kind
    assert str(finding).startswith("rank 5 on n1 ")
    assert words in finding.message


def test_ranks_overlap_by_core_and_only_on_one_host():
    first = replace(RIGHT, planned=None)
    sibling = replace(first, rank=6, threads=threads((13,)), cores=(5,))
    elsewhere = replace(first, rank=7, host="n2")
    assert [str(finding) for finding in findings([first, sibling, elsewhere])] == [
        "rank 5 on n1 overlaps rank 6 on the cores of CPUs 5",
        "rank 6 on n1 overlaps rank 5 on the cores of CPUs 5",
    ]
