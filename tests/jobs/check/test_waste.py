from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankpin.jobs.check.job import RunningJob, judge_job
from rankpin.jobs.check.node_report import JobGpu, NodeReport
from rankpin.jobs.check.run_queue import overloads
from rankpin.jobs.check.verdict import judge
from rankpin.mapper.binding.observe import GpuUse, Throttling
from tests.jobs.check.samples import GPUS, node, rank, threads
from tests.mapper.binding.samples import NODE


def judged(report):
    document = judge([report]).to_json()
    return document["findings"], document["advice"]


def context_on(index):
    return (GpuUse(GPUS[index], 0.9, 1 << 30, has_context=True),)


def test_sixteen_threads_on_one_cpu_lose_what_they_wait():
    [finding], advice = judged(node(rank(0, threads(16, [0], 1 / 16, 15 / 16))))
    assert (finding["kind"], finding["loss"], advice) == ("oversubscribed", 0.938, [])
    for words in ("16.0 runnable threads on CPU 0", "94%", "OMP_NUM_THREADS=1", "-c 16"):
        assert words in finding["message"]


def test_threads_piled_on_a_part_of_the_ranks_cpus_are_oversubscribed():
    piled = threads(3, [0], 1 / 3, 2 / 3) + threads(1, range(8), 0)
    [finding], _ = judged(node(rank(0, piled)))
    assert "unset OMP_PLACES" in finding["message"]


def test_ranks_that_fit_alone_can_oversubscribe_a_node_together():
    ranks = [rank(number, threads(4, range(4), 0.5, 0.5)) for number in range(2)]
    found = [each for each in judged(node(*ranks))[0] if each["kind"] == "oversubscribed"]
    assert [each["rank"] for each in found] == [0, 1]
    assert "with rank 1, 8.0 runnable threads" in found[0]["message"]
    assert "OMP_NUM_THREADS=2" in found[0]["message"]


def test_another_programs_load_is_advice_even_if_helpers_wait_too():
    own = threads(1, [0], 0.2, 0.8) + threads(6, [0], 0.001, 0.2)
    findings, [advice] = judged(node(rank(0, own)))
    assert (findings, advice["kind"], advice["loss"]) == ([], "contended", 0.8)


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(0, 12)), max_size=5), st.integers(0, 50))
def test_a_fair_scheduler_shows_overload_exactly_where_threads_outnumber_cpus(teams, helpers):
    all_threads, expected, first = [], set(), 0
    for size, count in teams:
        cpus, first = tuple(range(first, first + size)), first + size
        running = min(1, size / max(count, 1))
        all_threads += threads(count, cpus, running, 1 - running) + threads(helpers, cpus, 0, 0.01)
        if count > size:
            expected.update(cpus)
    assert {cpu for overload in overloads(all_threads) for cpu in overload.cpus} == expected


def test_a_throttled_quota_is_named_in_place_of_other_load():
    seen = rank(0, threads(4, range(4), 0.5, 0.5), throttling=Throttling(2, 0.98))
    findings, [advice] = judged(node(seen, cores=4))
    assert (findings, advice["kind"], advice["loss"]) == ([], "throttled", 0.5)
    assert "OMP_NUM_THREADS=2" in advice["message"]


def pair(first, second, uses=((), ())):
    sides = enumerate(zip((first, second), uses, strict=True))
    return [rank(i, threads(1, [i]), gpus, gpu_use=use) for i, (gpus, use) in sides]


def test_two_ranks_on_one_gpu_while_three_idle():
    findings, advice = judged(node(*pair([0], [0]), gpus=4))
    assert [(each["kind"], each["loss"]) for each in findings] == [("shared-gpu", 0.5)] * 2
    assert "3 of the job's 4 there are idle" in findings[0]["message"]
    assert advice == []


def test_ranks_that_see_every_gpu_and_all_open_the_first_share_it():
    ranks = pair(range(2), range(2), (context_on(0), context_on(0)))
    findings, _ = judged(node(*ranks, gpus=2, in_use=[0]))
    assert "select the device of its local rank" in findings[0]["message"]


@pytest.mark.parametrize(
    "report",
    [
        node(*pair([0], [0]), gpus=1),
        node(*pair([0], [0]), gpus=2, in_use=[0, 1]),  # another user has the second
        node(*pair([0], [1]), gpus=2),
        node(*pair(range(2), range(2)), gpus=2),  # which they open is unknown
        node(*(replace(seen, local_ranks=4) for seen in pair([0], [0])), gpus=2),
    ],
)
def test_sharing_is_no_mistake_unless_a_gpu_is_known_to_idle(report):
    assert judged(report) == ([], [])


def test_ranks_on_different_partitions_of_a_gpu_do_not_share_it():
    named = zip(pair([0], [0]), ("MIG-1", "MIG-2"), strict=True)
    ranks = [replace(seen, gpu_variables={"CUDA_VISIBLE_DEVICES": name}) for seen, name in named]
    cards = (JobGpu(GPUS[0], partitioned=True), JobGpu(GPUS[1]))
    findings, [advice] = judged(replace(node(*ranks), gpus=cards))
    assert (findings, advice["kind"]) == ([], "idle-gpus")


@pytest.mark.parametrize(
    ("report", "kind", "loss", "words"),
    [
        (node(rank(0, threads(1, [0])), cores=2), "idle-cores", 0.5, "give each rank -c 2"),
        (
            node(rank(0, threads(1, range(8)) + threads(3, range(8), 0)), cores=8),
            *("idle-cores", 0.875, "OMP_NUM_THREADS=8"),
        ),
        (
            node(rank(0, threads(1, [0]), range(4), gpu_use=context_on(0)), gpus=4, in_use=[0]),
            *("idle-gpus", 0.75, "start 4 ranks a node"),
        ),
        (node(rank(0, threads(1, [0]), [0]), gpus=1, in_use=[]), "idle-gpus", 1, "built for CUDA"),
    ],
)
def test_idle_hardware_is_advice_with_its_share_and_remedy(report, kind, loss, words):
    findings, [advice] = judged(report)
    assert (findings, advice["kind"], advice["loss"]) == ([], kind, loss)
    assert words in advice["message"]
    assert judge([report]).ok


def test_a_rank_that_drives_a_gpu_may_leave_its_cores_unused():
    seen = rank(0, threads(1, range(16)), [0], gpu_use=context_on(0))
    assert judged(node(seen, cores=16, gpus=1, in_use=[0])) == ([], [])


def test_a_node_that_gave_no_report_is_unobserved_and_not_idle():
    reports = {"n1": node(rank(0, threads(1, [0]))), "n2": node(host="n2")}
    verdict = judge_job(RunningJob("7", ("n1", "n2", "n3", "n4"), 4), reports, None)
    [silent], [idle] = verdict.findings, verdict.advice
    assert (silent.kind, idle.kind) == ("unobserved", "idle-nodes")
    assert "n[3-4]" in silent.message
    assert idle.message.endswith("no rank runs on n2")


@pytest.mark.parametrize(
    ("environ", "cores", "gpus"),
    [
        ({}, 8, GPUS),
        ({"SLURM_JOB_CPUS_PER_NODE": "16(x300),4", "SLURM_STEP_GPUS": "1,2"}, 8, GPUS[1:3]),
        ({"SLURM_JOB_CPUS_PER_NODE": "4(x300)", "SLURM_JOB_GPUS": "0,1,2,3"}, 0, GPUS),
    ],
)
def test_a_job_on_a_shared_node_is_not_blamed_for_the_rest_of_it(environ, cores, gpus):
    job = NodeReport.of_job("n1", NODE, range(16), environ)
    assert (len(job.cores), [gpu.pci for gpu in job.gpus]) == (cores, gpus)


def test_a_report_survives_its_journey():
    seen = rank(0, threads(2, [0, 1]), [0], gpu_use=context_on(0), throttling=Throttling(1.5, 0.2))
    report = node(seen, cores=4, gpus=2, in_use=[0])
    assert NodeReport.decode(report.encode()) == report
