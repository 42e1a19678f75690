"""The bandwidth of a GPU's memory: the bytes that a copy within it reads and writes."""

import functools
from typing import Any

import numpy as np

from rankpin.kernels.bench.timing import timing_stream
from rankpin.kernels.runtime.packages import cupy
from rankpin.kernels.workloads.checks import require
from rankpin.kernels.workloads.kind import GPU_ONLY, WorkloadKind, size_key
from rankpin.kernels.workloads.metric import Metric
from rankpin.kernels.workloads.prepared import PreparedWorkload, RankContext, Sampler

_PATTERN_BYTES = 1_000_003  # a prime, so that no misplaced block looks right


def prepare(context: RankContext, size: int) -> PreparedWorkload:
    sample = timed_copy(context, size, cupy.cuda.Device())
    return PreparedWorkload(Metric("B/s", True, 2 * size, bytes=2 * size), "CUDA copies", sample)


def timed_copy(context: RankContext, size: int, target_gpu: Any) -> Sampler:
    """From this rank's GPU. The copy is checked by bringing it back."""
    stream = timing_stream()
    pattern = np.frombuffer(np.random.default_rng(0).bytes(_PATTERN_BYTES), np.uint8)
    with target_gpu:
        target = cupy.zeros(size, np.uint8)
        target_gpu.synchronize()
    with stream:
        source = cupy.tile(cupy.asarray(pattern), size // _PATTERN_BYTES + 1)[:size]
        returned = cupy.zeros(size, np.uint8)
        call = functools.partial(target.data.copy_from_device_async, source.data, size, stream)
        call()
        returned.data.copy_from_device_async(target.data, size, stream)
        require(cupy.array_equal(returned, source), f"the copy to GPU {target_gpu.pci_bus_id}")
    return context.timed(call, stream.synchronize)


KIND = WorkloadKind(prepare, {"device": GPU_ONLY, "size": size_key(1 << 30)}, needs_gpu=True)
