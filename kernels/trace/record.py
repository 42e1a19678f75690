"""Running a case's instrumented build on the GPU."""

import ctypes
import statistics
from dataclasses import dataclass
from typing import Any

from rankpin.kernels.bench.bench import within_memory
from rankpin.kernels.bench.timing import Ratio, Replay, interleave, timing_stream
from rankpin.kernels.bench.trial import Case
from rankpin.kernels.runtime.device import checked, current_device
from rankpin.kernels.runtime.errors import NoKernel
from rankpin.kernels.runtime.launch import Kernel, instrumented
from rankpin.kernels.runtime.packages import cupy, driver
from rankpin.kernels.trace.timeline import HEADER_WORDS, TRACK_WORDS, Timeline

_WARPGROUP_THREADS = 128
_SPAN_SECONDS = 2e-3


@dataclass(frozen=True)
class Recording:
    kernel: str
    timeline: Timeline
    call_seconds: float  # of the ordinary build, with the call's other kernels
    overhead: float  # of the instrumented build, as a share of that


def record(case: Case) -> Recording:
    """The last of many calls in a row, whose longest instrumented kernel is shown."""
    with within_memory(case):
        trial = case.prepare()
        ordinary = trial.ours()
        trial.check(ordinary)
        with instrumented() as launches:
            traced = trial.ours()
            for call in traced.calls:  # a plan may be packed at its first call
                call()
        blocks: dict[Kernel, int] = {}
        for launch in launches:
            if _symbol(launch.kernel):
                blocks[launch.kernel] = max(launch.blocks, blocks.get(launch.kernel, 0))
        if not blocks:
            raise NoKernel(f"{case.label} runs on a portable kernel; only Hopper's can be traced")
        try:
            buffers = {kernel: _attach(kernel, count) for kernel, count in blocks.items()}
            trial.check(traced)
            plain_seconds, traced_seconds = interleave([ordinary, traced])
            Replay(traced, timing_stream(), _SPAN_SECONDS).seconds()
            words = {kernel: buffer.get() for kernel, buffer in buffers.items()}
        finally:
            for kernel in blocks:
                _point_at(kernel, 0, 0)
    sms = current_device().sms
    timelines = {
        kernel.source.kernel: Timeline.decode(rows, kernel.threads // _WARPGROUP_THREADS, sms)
        for kernel, rows in words.items()
        if rows[:, :HEADER_WORDS].any()
    }
    name = max(timelines, key=lambda each: timelines[each].nanoseconds)
    overhead = Ratio.of(plain_seconds, traced_seconds).median - 1
    return Recording(name, timelines[name], statistics.median(plain_seconds), overhead)


def _symbol(kernel: Kernel) -> Any:
    """None for a kernel without trace points."""
    status, address, _ = driver.cuModuleGetGlobal(kernel.module, b"trace_buffer")
    return None if status else address


def _attach(kernel: Kernel, blocks: int) -> Any:
    tracks = blocks * (kernel.threads // _WARPGROUP_THREADS)
    buffer = cupy.zeros((tracks, TRACK_WORDS), "uint32")
    _point_at(kernel, buffer.data.ptr, buffer.itemsize * (TRACK_WORDS - 1))
    return buffer


def _point_at(kernel: Kernel, address: int, last_offset: int) -> None:
    fields = (ctypes.c_uint64 * 2)(address, last_offset)
    cupy.cuda.Device().synchronize()
    checked(driver.cuMemcpyHtoD(_symbol(kernel), ctypes.addressof(fields), ctypes.sizeof(fields)))
    cupy.cuda.Device().synchronize()
