"""Observations on paper."""

import itertools
from dataclasses import replace

from rankpin.jobs.check.node_report import JobGpu, NodeReport
from rankpin.mapper.binding.observe import Observation, Thread, VisibleGpu

GPUS = [f"0000:{bus:x}:00.0" for bus in (0x41, 0x61, 0x81, 0xA1)]
_ids = itertools.count(1)


def threads(count, cpus, running=1.0, waiting=0.0):
    return [Thread(next(_ids), tuple(cpus), "app", running, waiting) for _ in range(count)]


def rank(number, own_threads, gpus=(), **fields):
    """One that was timed, on a node without SMT."""
    seen = Observation(
        *("n1", 100 + number, "app", "Slurm", number, None, number, 1),
        processes=(100 + number,),
        threads=tuple(own_threads),
        seconds=5.0,
        gpus=tuple(VisibleGpu(GPUS[index], "local") for index in gpus),
        gpu_source="driver",
    )
    return replace(seen, **{"cores": seen.cpus} | fields)


def node(*ranks, cores=0, gpus=0, in_use=None, host="n1"):
    """`in_use` lists the GPUs that NVML shows in use; None is a node without it."""
    cards = [
        JobGpu(GPUS[index], in_use=None if in_use is None else index in in_use)
        for index in range(gpus)
    ]
    return NodeReport(host, tuple(range(cores)), tuple(cards), ranks)
