"""The bandwidth of host memory, from a rank's own cores."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from rankpin.common.formatting import counted
from rankpin.kernels.workloads.checks import require
from rankpin.kernels.workloads.kind import WorkloadKind, size_key
from rankpin.kernels.workloads.metric import Metric
from rankpin.kernels.workloads.prepared import PreparedWorkload, RankContext


def prepare(context: RankContext, size: int) -> PreparedWorkload:
    """STREAM's add over `size` bytes in all. Each thread first touches the part that it streams."""
    context.require_memory(size)
    length = max(1, size // (3 * 8 * context.threads))
    threads = [ThreadPoolExecutor(1) for _ in range(context.threads)]
    parts = [part.result() for part in [thread.submit(_streams, length) for thread in threads]]

    def run(calls: int) -> None:
        pairs = zip(threads, parts, strict=True)
        for done in [thread.submit(_add, calls, *part) for thread, part in pairs]:
            done.result()

    run(1)
    require(all((total == 3).all() for _, _, total in parts), "the streamed sum")
    moved = 3 * 8 * length * context.threads
    metric = Metric("B/s", True, work=moved, bytes=moved)
    return PreparedWorkload(
        metric, f"NumPy add, {counted(context.threads, 'thread')}", context.timed_loop(run)
    )


def _streams(length: int) -> tuple[Any, Any, Any]:
    return np.full(length, 1.0), np.full(length, 2.0), np.full(length, np.nan)


def _add(calls: int, a: Any, b: Any, total: Any) -> None:
    for _ in range(calls):
        np.add(a, b, out=total)


KIND = WorkloadKind(prepare, {"size": size_key(1 << 30)})
