"""Exact products for a given time, compared bit for bit: the test for silent data corruption."""

import contextlib
import os
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from rankpin.common import values
from rankpin.common.formatting import numbered
from rankpin.kernels.bench import telemetry
from rankpin.kernels.runtime.device import current_device
from rankpin.kernels.runtime.errors import WrongResult
from rankpin.kernels.runtime.packages import cupy
from rankpin.kernels.workloads import exact, gpu_health
from rankpin.kernels.workloads.gemm import blas
from rankpin.kernels.workloads.gpu_burn import GpuBurn
from rankpin.kernels.workloads.kind import DEVICE, Key, WorkloadKind
from rankpin.kernels.workloads.metric import Metric
from rankpin.kernels.workloads.prepared import PreparedWorkload, RankContext

_GPU_MEMORY_SHARE = 0.92  # of what is free
_CPU_SIDE = 1024
_MOST_READINGS = 1000


class CpuBurn:
    def __init__(self, threads: int) -> None:
        side = _CPU_SIDE * min(4, max(1, threads // 8))
        self._a, self._b = exact.operands(side)
        self.reference = self._a @ self._b
        exact.check_product(self._a, self._b, self.reference)
        self._out = np.empty_like(self.reference)
        self.flops = 2.0 * side**3

    def run_pass(self) -> float:
        self._out.fill(np.nan)
        start = time.perf_counter()
        np.matmul(self._a, self._b, out=self._out)
        seconds = time.perf_counter() - start
        difference = self._out.view(np.uint32) ^ self.reference.view(np.uint32)
        if words := int(np.count_nonzero(difference)):
            bits = int(np.bitwise_or.reduce(difference, axis=None))
            raise WrongResult(f"a repeated product differs: {exact.describe_mismatch(words, bits)}")
        return seconds


def prepare(context: RankContext, device: str, duration: float) -> PreparedWorkload:
    """The whole duration is spent here, so that the samples give the rate of a hot processor."""
    pids = set(context.world.allgather(os.getpid()))
    try:
        prepared = (
            _on_gpu(context, duration, pids) if device == "gpu" else _on_cpu(context, duration)
        )
        fault = None
    except WrongResult as error:
        fault = str(error)
    # Every rank finishes first, so that one faulty GPU does not hide another.
    if faults := [each for each in context.world.allgather(fault) if each]:
        raise WrongResult("; ".join(faults))
    return prepared


def _on_cpu(context: RankContext, duration: float) -> PreparedWorkload:
    with _naming(place := numbered("CPU", os.sched_getaffinity(0))):
        burn = CpuBurn(context.threads)
        passes = _repeat(burn, duration)
    return _prepared(context, burn, place, blas(), {"passes": len(passes)})


def _on_gpu(context: RankContext, duration: float, own_pids: set[int]) -> PreparedWorkload:
    pci = cupy.cuda.Device().pci_bus_id.lower()
    with _naming(place := f"GPU {pci}"), gpu_health.watching_xids(pci) as xids:
        burn = GpuBurn(_GPU_MEMORY_SHARE)
        with telemetry.watch(pci, max(0.05, duration / _MOST_READINGS)) as readings:
            passes = _repeat(burn, duration)
            health = gpu_health.read(pci)
    throttled = Counter(reason for reading in readings for reason in reading.throttling)
    # In a container NVML lists other numbers than ours, one of which is this rank.
    pids = health.pids or []
    evidence = {
        "passes": len(passes),
        "checksum": burn.checksum,
        "memory_covered": burn.coverage,
        "sms": current_device().sms,
        "sms_tested": len(burn.sms_tested),
        "throttled": {reason: count / len(readings) for reason, count in throttled.items()},
        "hottest_celsius": max((each.temperature_celsius for each in readings), default=None),
        "other_processes": max(0, len(pids) - max(1, len(own_pids.intersection(pids)))),
        "xids": xids.numbers,
        "health": asdict(health),
    }
    return _prepared(context, burn, place, "rankpin", evidence)


def _prepared(
    context: RankContext, burn: CpuBurn | GpuBurn, place: str, name: str, evidence: dict[str, Any]
) -> PreparedWorkload:
    def sample() -> float:
        with _naming(place):
            return statistics.fmean(_repeat(burn, context.sample_seconds))

    return PreparedWorkload(Metric("flop/s", True, burn.flops), name, sample, evidence=evidence)


def _repeat(burn: CpuBurn | GpuBurn, duration: float) -> list[float]:
    """The seconds that each pass spent on its products."""
    end = time.monotonic() + duration
    passes = [burn.run_pass()]
    while time.monotonic() < end:
        passes.append(burn.run_pass())
    return passes


@contextlib.contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except WrongResult as error:
        raise WrongResult(f"wrong result on {place}: {error}") from error


_KEYS = {"device": DEVICE, "duration": Key(values.duration, 60.0, label="key=value")}
KIND = WorkloadKind(prepare, _KEYS)
