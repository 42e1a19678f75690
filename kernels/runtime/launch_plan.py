"""The launches of one call, packed once for its shapes and run on any addresses and stream."""

import collections
import functools
import threading
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from rankpin.kernels.runtime.addresses import slot_bases
from rankpin.kernels.runtime.capture import capturing
from rankpin.kernels.runtime.errors import DeviceFault
from rankpin.kernels.runtime.graph import Graph
from rankpin.kernels.runtime.launch import KernelLaunch
from rankpin.kernels.runtime.memory import scratch

REMEMBERED_PLANS = 4096  # by each family; one takes about 5 KiB of host memory

# A graph takes 150 µs to build and 110 KiB of device memory, so only calls that repeat get one.
RUNS_BEFORE_GRAPH = 3
GRAPHS = 64
_BACK_OFF = 8  # a call that lost its graph waits longer, or busy ones would evict each other

# From a size and a stream to memory at `.ptr`, which is safe to drop once its kernels are queued.
Allocator = Callable[[int, int], Any]


@dataclass(eq=False)
class _Repeats:
    """Of one plan on the same addresses and stream."""

    runs: int = 0
    graph_after: int = RUNS_BEFORE_GRAPH


_graphs: collections.OrderedDict[_Repeats, Graph] = collections.OrderedDict()  # by last use


@functools.lru_cache(maxsize=REMEMBERED_PLANS)
def _repeats_of(*call: object) -> _Repeats:
    return _Repeats()


class LaunchPlan:
    """The launches share `scratch_bytes` of memory at the symbolic address `SCRATCH`.

    `check` is given each run's addresses first. `as_graph` saves host time on a call that repeats,
    but its first kernel then no longer starts while the one before it ends.
    """

    def __init__(
        self,
        launches: Iterable[KernelLaunch],
        scratch_bytes: int = 0,
        check: Callable[[tuple[int, ...]], None] | None = None,
        as_graph: bool = False,
    ) -> None:
        self.launches, self.scratch_bytes, self.check = [*launches], scratch_bytes, check
        self._as_graph = as_graph
        self.lock = threading.RLock()  # a run rewrites the launches' parameters

    def run(
        self, stream: int, addresses: tuple[int, ...] = (), allocate: Allocator = scratch
    ) -> None:
        """`addresses` are those of the arrays, in the order of their placeholders."""
        if self.check:
            self.check(addresses)
        memory = allocate(self.scratch_bytes, stream) if self.scratch_bytes else None
        bases = slot_bases(0 if memory is None else memory.ptr, addresses)
        with self.lock:
            # A capture takes kernels, but no graph.
            if self._as_graph and not capturing(stream) and (graph := self._graph(stream, bases)):
                graph.launch()
                return
            for launch in self.launches:
                launch.bind(bases)
                launch.enqueue(stream)

    def _graph(self, stream: int, bases: list[int]) -> Graph | None:
        repeats = _repeats_of(self, stream, *bases)
        if graph := _graphs.pop(repeats, None):
            _graphs[repeats] = graph
            return graph
        if repeats.runs < repeats.graph_after:
            repeats.runs += 1
            return None
        repeats.graph_after *= _BACK_OFF
        while len(_graphs) >= GRAPHS:
            _graphs.popitem(last=False)
        for launch in self.launches:
            launch.bind(bases)
        try:
            return _graphs.setdefault(repeats, Graph(self.launches, stream))
        except (DeviceFault, RuntimeError) as error:  # the latter from a driver before CUDA 12.3
            message = f"rankpin launches kernels one by one, since it has no CUDA graph: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            return None
