"""The use of a node's NVIDIA GPUs, and the processes on them, from NVML."""

import collections
import contextlib
import statistics
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rankpin.common import nvml
from rankpin.mapper.binding.observe import GpuUse
from rankpin.mapper.node import Node

_AVERAGED_POLLS = 5


@dataclass(frozen=True)
class GpuLoad:
    utilization: float | None
    memory_bytes: int | None
    processes: Mapping[int, int | None]  # those with a context, and the bytes of each


class GpuMonitor:
    """Knows nothing where NVML is missing. Polling opens no context."""

    def __init__(self, node: Node) -> None:
        self.loads: dict[str, GpuLoad] = {}
        self.in_use: dict[str, bool] = {}  # by anyone, at any poll
        self._handles: dict[str, Any] = {}
        addresses = {gpu.pci for gpu in node.gpus if gpu.vendor == "nvidia" and gpu.pci}
        self._nvml = nvml.library()
        for address in addresses if self._nvml else ():
            with contextlib.suppress(self._nvml.NVMLError):
                self._handles[address] = self._nvml.nvmlDeviceGetHandleByPciBusId(address)
        self._utilizations = {
            address: collections.deque[float](maxlen=_AVERAGED_POLLS) for address in self._handles
        }

    def poll(self) -> None:
        for address, handle in self._handles.items():
            contexts = self._ask("nvmlDeviceGetComputeRunningProcesses", handle)
            if contexts is None:
                continue
            # Clients of MPS share the server's context, and are listed apart.
            contexts += self._ask("nvmlDeviceGetMPSComputeRunningProcesses", handle) or []
            recent = self._utilizations[address]
            if rates := self._ask("nvmlDeviceGetUtilizationRates", handle):
                recent.append(rates.gpu / 100)
            memory = self._ask("nvmlDeviceGetMemoryInfo", handle)
            self.loads[address] = GpuLoad(
                round(statistics.fmean(recent), 3) if recent else None,
                memory.used if memory else None,
                {context.pid: context.usedGpuMemory for context in contexts},
            )
            self.in_use[address] = self.in_use.get(address) or bool(contexts) or any(recent)

    def _ask(self, query: str, handle: Any) -> Any:
        try:
            return getattr(self._nvml, query)(handle)
        except self._nvml.NVMLError:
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
