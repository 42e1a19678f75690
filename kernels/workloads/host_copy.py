"""Copies between pinned host memory and the GPU."""

import math
from typing import Any

import numpy as np

from rankpin.common import values
from rankpin.kernels.bench.timing import timing_stream
from rankpin.kernels.runtime.packages import cupy
from rankpin.kernels.workloads.checks import require
from rankpin.kernels.workloads.kind import GPU_ONLY, Key, WorkloadKind, size_key
from rankpin.kernels.workloads.metric import Metric
from rankpin.kernels.workloads.prepared import PreparedWorkload, RankContext


class PinnedBuffer:
    """An array in pinned host memory, which the rank's memory policy places, and one on the GPU."""

    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        count = math.prod(shape)
        pinned = cupy.cuda.PinnedMemory(count * np.dtype(dtype).itemsize)
        memory = cupy.cuda.PinnedMemoryPointer(pinned, 0)
        self.host = np.frombuffer(memory, dtype, count).reshape(shape)
        self.device = cupy.empty(shape, dtype)
        self._copy = (memory.ptr, self.host.nbytes, timing_stream())

    def to_gpu(self) -> None:
        self.device.data.copy_from_host_async(*self._copy)

    def from_gpu(self) -> None:
        self.device.data.copy_to_host_async(*self._copy)


def prepare(context: RankContext, size: int, direction: str) -> PreparedWorkload:
    context.require_memory(3 * size)
    buffer, stream = PinnedBuffer((size,), np.uint8), timing_stream()
    pattern = np.frombuffer(np.random.default_rng(0).bytes(size), np.uint8)
    buffer.host[:] = pattern
    buffer.to_gpu()
    stream.synchronize()
    np.invert(pattern, out=buffer.host)
    buffer.from_gpu()
    stream.synchronize()
    require(np.array_equal(buffer.host, pattern), "the copy to the GPU and back")
    call = buffer.to_gpu if direction == "to-gpu" else buffer.from_gpu
    metric = Metric("B/s", True, work=size, link_bytes=size)
    return PreparedWorkload(
        metric, "pinned asynchronous copies", context.timed(call, stream.synchronize)
    )


_DIRECTIONS = values.choice("to-gpu", "from-gpu", h2d="to-gpu", d2h="from-gpu")
_KEYS = {"direction": Key(_DIRECTIONS, "to-gpu", label="value"), "size": size_key(256 << 20)}
KIND = WorkloadKind(prepare, {"device": GPU_ONLY, **_KEYS}, needs_gpu=True)
