"""Which processes and which samples stand for a rank, and what NVML adds."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from rankpin.common import nvml
from rankpin.jobs.check import budget, gpu_monitor, run_queue
from rankpin.jobs.check.gpu_monitor import GpuMonitor, gpu_use
from rankpin.jobs.check.phases import Phases
from rankpin.jobs.check.process_tree import Process, program_of
from rankpin.mapper.binding.assignment import Assignment
from rankpin.mapper.binding.observe import GpuUse
from rankpin.mapper.placement import Memory, Rank
from tests.jobs.check.samples import GPUS, rank, threads
from tests.mapper.binding.samples import NODE


@pytest.mark.parametrize(
    ("processes", "members"),
    [
        # Each is NAME:PARENT:SIZE, numbered from 1. A star marks a busy one, a plus a planned one.
        ("bash:0:9 sleep:1:1", [2]),
        ("bash:0:3 app*:1:50 tee:1:1", [2]),
        ("bash:0:3 app*:1:50 gzip*:1:1 monitor:1:90", [2, 3]),
        ("python:0:20 python+:1:50 python+:2:40 python+:2:30", [2, 3, 4]),
        ("bash:0:3 sh+:1:1 app:2:50 gzip*:1:90", [3]),  # `rankpin exec -- sh -c 'env -i app'`
    ],
)
def test_wrappers_and_idle_helpers_are_not_the_program(processes, members):
    tree, busy = {}, set()
    for pid, word in enumerate(processes.split(), 1):
        name, parent, size = word.split(":")
        environ = {"RANKPIN_PLAN": "{}"} if "+" in name else {}
        tree[pid] = Process(pid, int(parent), name.strip("*+"), int(size), [pid], environ)
        busy |= {pid} if "*" in name else set()
    assert [each.pid for each in program_of(tree, busy, bound=False).processes] == members


PLAN = Assignment(Rank(0, (0, 1), 2, Memory("none", ())), "Slurm", 1)
SAMPLES = {
    "set-up": rank(0, threads(5, [0, 1], 0.2), planned=PLAN, command="tar"),
    "serial": rank(0, threads(1, [0]), planned=PLAN),  # narrowed until its team starts
    "right": rank(0, threads(2, [0, 1]), planned=PLAN),
    "astray": rank(0, threads(2, [0, 1, 2]), planned=PLAN),
    "starting": rank(0, threads(1, [2]), planned=PLAN),
    "queued": rank(0, threads(8, [0, 1], 0.25, 0.75), planned=PLAN),
}


@pytest.mark.parametrize(
    ("run", "chosen"),
    [
        ({"set-up": 3, "right": 7}, "right"),
        ({"serial": 6, "right": 4}, "right"),
        ({"right": 6, "serial": 4}, "right"),
        ({"astray": 1, "right": 2}, "right"),
        ({"starting": 6, "right": 1}, "right"),
        ({"starting": 60, "right": 40}, "starting"),
        ({"astray": 3, "right": 7}, "astray"),
        ({"right": 7, "queued": 3}, "queued"),
        ({"right": 30, "queued": 3}, "right"),
    ],
)
def test_a_lasting_fault_or_else_the_longest_phase_stands_for_the_run(run, chosen):
    phases = Phases()
    for name, count in run.items():
        for _ in range(count):
            phases.add(SAMPLES[name], 1.0)
    assert phases.representative() == SAMPLES[chosen]


def test_threads_are_timed_over_recent_seconds_or_their_own_lives(monkeypatch):
    counters = {}
    monkeypatch.setattr(run_queue.procfs, "affinity", lambda _: {0})
    monkeypatch.setattr(run_queue.procfs, "read", lambda id, _: counters.get(id, ""))
    timer = run_queue.ThreadTimer()
    for second in range(21):
        counters[1] = f"{100 + min(second, 10)}000000000 0 9"  # it works for ten seconds
        if second == 20:
            counters[2] = "250000000 750000000 9"
        timed, window = timer.read(counters, float(second))
    assert (window, timed[1].running, timed[2].running, timed[2].waiting) == (5, 0, 0.25, 0.75)


def test_a_kernel_without_scheduler_statistics_times_nothing(monkeypatch):
    monkeypatch.setattr(run_queue.procfs, "affinity", lambda _: {0})
    monkeypatch.setattr(run_queue.procfs, "read", lambda *_: "0 0 0")
    timer = run_queue.ThreadTimer()
    assert [timer.read([1], second)[1] for second in (0.0, 1.0)] == [0, 0]


class FakeNvml:
    """GPU 0 has processes 7 and 8; GPU 1 is in MIG mode, idle; the others are out of reach."""

    NVMLError = LookupError

    def __getattr__(self, query):
        contexts = [SimpleNamespace(pid=pid, usedGpuMemory=pid << 30) for pid in (7, 8)]
        return {
            "nvmlDeviceGetHandleByPciBusId": {GPUS[0]: 0, GPUS[1]: 1},
            "nvmlDeviceGetComputeRunningProcesses": {0: contexts, 1: []},
            "nvmlDeviceGetUtilizationRates": {0: SimpleNamespace(gpu=80)},
            "nvmlDeviceGetMemoryInfo": {0: SimpleNamespace(used=16 << 30)},
        }.get(query, {}).__getitem__


def test_a_ranks_gpu_is_the_one_with_its_context_or_else_the_visible_one(monkeypatch):
    monkeypatch.setattr(nvml, "library", FakeNvml)
    monitor = GpuMonitor(NODE)
    monitor.poll()
    assert monitor.in_use == {GPUS[0]: True, GPUS[1]: False}
    own = GpuUse(GPUS[0], 0.8, 7 << 30, has_context=True)
    assert list(gpu_use(monitor.loads, [6, 7], GPUS)) == [own]
    assert list(gpu_use(monitor.loads, [5], GPUS)) == [
        replace(own, memory_bytes=16 << 30, has_context=False),
        GpuUse(GPUS[1], None, None, has_context=False),
    ]


def test_a_costly_poll_while_a_context_is_made_does_not_hide_the_work_after_it(monkeypatch):
    clock = SimpleNamespace(now=0.0, cpu=0.0)
    timers = SimpleNamespace(monotonic=lambda: clock.now, thread_time=lambda: clock.cpu)

    class Starting(FakeNvml):
        def nvmlDeviceGetUtilizationRates(self, _):
            clock.cpu += 0.2 if clock.now < 1 else 0.0001
            return SimpleNamespace(gpu=0 if clock.now < 1 else 100)

    monkeypatch.setattr(nvml, "library", Starting)
    monkeypatch.setattr(budget, "time", timers)
    monkeypatch.setattr(gpu_monitor, "time", timers)
    monitor = GpuMonitor(NODE)
    for tenth in range(45):
        clock.now = tenth / 10
        monitor.poll()
    assert monitor.loads[GPUS[0]].utilization > 0.3


def test_a_sample_in_which_the_gpu_works_outranks_a_start_with_more_threads():
    phases, seen = Phases(), SAMPLES["right"]
    asleep = replace(seen.threads[0], id=99, running=0.0, waiting=0.0)
    for utilization, others in ((0.0, (asleep,)), (0.9, ())):
        use = GpuUse(GPUS[0], utilization, 1 << 30, has_context=True)
        phases.add(replace(seen, gpu_use=(use,), threads=seen.threads + others), 1.0)
    assert phases.representative().gpu_use[0].utilization == 0.9
