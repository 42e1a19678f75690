"""How fast a rank can start kernels that do next to nothing."""

import functools

import numpy as np

from rankpin.common import values
from rankpin.kernels.bench.timing import timing_stream
from rankpin.kernels.runtime.packages import cupy
from rankpin.kernels.workloads.checks import require
from rankpin.kernels.workloads.kind import GPU_ONLY, Key, WorkloadKind
from rankpin.kernels.workloads.metric import Metric
from rankpin.kernels.workloads.prepared import PreparedWorkload, RankContext

_GRAPH_KERNELS = 256
_COUNTING_KERNEL = 'extern "C" __global__ void count(unsigned long long* n) { ++*n; }'


def prepare(context: RankContext, mode: str) -> PreparedWorkload:
    kernel, stream = cupy.RawKernel(_COUNTING_KERNEL, "count"), timing_stream()
    with stream:
        counter = cupy.zeros(1, np.uint64)
    call = functools.partial(kernel, (1,), (1,), (counter,), stream=stream)
    call()  # compiling cannot be captured
    kernels = _GRAPH_KERNELS if mode == "graph" else 1
    if mode == "graph":
        stream.begin_capture()
        for _ in range(kernels):
            call()
        call = functools.partial(stream.end_capture().launch, stream)
    call()

    def wait() -> int:
        return int(counter.get(stream)[0])  # also keeps alive what the graph points at

    require(wait() == 1 + kernels, "counting launches")
    name = f"CUDA graph of {kernels} kernels" if mode == "graph" else "CuPy launches"
    return PreparedWorkload(Metric("launch/s", True, work=kernels), name, context.timed(call, wait))


_MODE = Key(values.choice("plain", "graph"), "plain", label="value")
KIND = WorkloadKind(prepare, {"device": GPU_ONLY, "mode": _MODE}, needs_gpu=True)
