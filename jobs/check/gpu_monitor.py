"""The use of a node's NVIDIA GPUs, and the processes on them, from NVML."""

import collections
import statistics
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rankpin.common import nvml
from rankpin.jobs.check.budget import Budget
from rankpin.mapper.binding.observe import GpuUse
from rankpin.mapper.node import Node

_AVERAGED_POLLS = 5
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.4, 5.0  # seconds


@dataclass(frozen=True)
class GpuLoad:
    utilization: float | None
    memory_bytes: int | None
    processes: Mapping[int, int | None]  # those with a context, and the bytes of each


class GpuMonitor:
    """Knows nothing where NVML is missing. Polling opens no context."""

    def __init__(self, node: Node, ranks: int = 1) -> None:
        self._budget, self._due = Budget(0.002 * max(1, ranks), 0.01), 0.0
        self._last_change = time.monotonic()
        self.loads: dict[str, GpuLoad] = {}
        self.in_use: dict[str, bool] = {}  # by anyone, at any poll
        self._handles: dict[str, Any] = {}
        addresses = {gpu.pci for gpu in node.gpus if gpu.vendor == "nvidia" and gpu.pci}
        for address in sorted(addresses):
            if (handle := _ask("nvmlDeviceGetHandleByPciBusId", address)) is not None:
                self._handles[address] = handle
        self._utilizations = {
            address: collections.deque[float](maxlen=_AVERAGED_POLLS) for address in self._handles
        }

    def poll(self) -> None:
        """Does nothing until one is due: while contexts are being made, NVML spins on a lock.

        A program's work starts just after that, so the pause never exceeds the time since a
        process last came or went. Otherwise the reading from before its work would stand for it.
        """
        if time.monotonic() < self._due:
            return
        with self._budget.spending():
            self._read()
        now = time.monotonic()
        pause = min(self._budget.delay(), now - self._last_change, _LONGEST_PAUSE)
        self._due = now + max(pause, _SHORTEST_PAUSE)

    def _read(self) -> None:
        for address, handle in self._handles.items():
            contexts = _ask("nvmlDeviceGetComputeRunningProcesses", handle)
            if contexts is None:
                continue
            # Clients of MPS share the server's context, and are listed apart.
            contexts += _ask("nvmlDeviceGetMPSComputeRunningProcesses", handle) or []
            processes = {context.pid: context.usedGpuMemory for context in contexts}
            recent = self._utilizations[address]
            if address in self.loads and self.loads[address].processes.keys() != processes.keys():
                self._last_change = time.monotonic()
                recent.clear()
            if rates := _ask("nvmlDeviceGetUtilizationRates", handle):
                recent.append(rates.gpu / 100)
            memory = _ask("nvmlDeviceGetMemoryInfo", handle)
            self.loads[address] = GpuLoad(
                round(statistics.fmean(recent), 3) if recent else None,
                memory.used if memory else None,
                processes,
            )
            self.in_use[address] = self.in_use.get(address) or bool(contexts) or any(recent)


def _ask(query: str, argument: Any) -> Any:
    """None where NVML is missing or does not answer."""
    if (library := nvml.library()) is None:
        return None
    try:
        return getattr(library, query)(argument)
    except library.NVMLError:
        return None


def gpu_use(
    loads: Mapping[str, GpuLoad], pids: Collection[int], visible: Iterable[str]
) -> Iterator[GpuUse]:
    """The GPUs on which these processes have a context, or failing that the visible ones.

    In a container NVML may number processes as the host does, so that none is recognised.
    """
    own = {address: load for address, load in loads.items() if load.processes.keys() & set(pids)}
    for address, load in sorted(own.items()):
        sizes = [load.processes.get(pid, 0) for pid in pids]
        total = None if None in sizes else sum(filter(None, sizes))
        yield GpuUse(address, load.utilization, total, has_context=True)
    for address in () if own else visible:
        if shown := loads.get(address):
            yield GpuUse(address, shown.utilization, shown.memory_bytes, has_context=False)
