"""The launches of one call, made ready to run again and again on one stream."""

import collections
import functools
import warnings
from collections.abc import Callable, Iterable

from rankpin.kernels.runtime.capture import capturing
from rankpin.kernels.runtime.device import in_context
from rankpin.kernels.runtime.errors import DeviceFault
from rankpin.kernels.runtime.graph import Graph
from rankpin.kernels.runtime.launch import KernelLaunch
from rankpin.kernels.runtime.memory import scratch

# A graph takes 150 µs to build and 110 KiB of device memory, so only calls that repeat get one.
RUNS_BEFORE_GRAPH = 3
GRAPHS = 64
_BACK_OFF = 8  # a chain that lost its graph waits longer, or busy ones would evict each other

_graphs: collections.OrderedDict["_GraphedChain", Graph] = collections.OrderedDict()  # by last use


class LaunchPlan:
    """`launches_at` is given the address of the scratch memory that the launches share.

    `as_graph` saves host time, but the first kernel no longer starts while the one before it ends.
    It needs scratch: each thread holds its own, so no two threads launch one graph at once.
    """

    def __init__(
        self,
        launches_at: Callable[[int], Iterable[KernelLaunch]],
        scratch_bytes: int,
        stream: int,
        as_graph: bool = False,
    ) -> None:
        self._scratch_bytes, self._stream = scratch_bytes, stream
        kind = _GraphedChain if as_graph else _Chain
        # The pool keeps handing out the same few addresses.
        self._chain_at = functools.lru_cache(8)(lambda base: kind(launches_at(base), stream))

    def run(self) -> None:
        memory = scratch(self._scratch_bytes, self._stream) if self._scratch_bytes else None
        self._chain_at(0 if memory is None else memory.ptr).run()


class _Chain:
    def __init__(self, launches: Iterable[KernelLaunch], stream: int) -> None:
        self._launches, self._stream = [*launches], stream
        self._calls = [launch.on(stream) for launch in self._launches]

    def run(self) -> None:
        for call in self._calls:
            in_context(call)


class _GraphedChain(_Chain):
    def __init__(self, launches: Iterable[KernelLaunch], stream: int) -> None:
        super().__init__(launches, stream)
        self._plain_runs, self._build_after = 0, RUNS_BEFORE_GRAPH

    def run(self) -> None:
        if capturing(self._stream):  # a capture takes kernels, but no graph
            super().run()
        elif graph := _graphs.pop(self, None) or self._new_graph_if_due():
            _graphs[self] = graph
            in_context(graph.launch)
        else:
            self._plain_runs += 1
            super().run()

    def _new_graph_if_due(self) -> Graph | None:
        if self._plain_runs < self._build_after:
            return None
        self._build_after *= _BACK_OFF
        while len(_graphs) >= GRAPHS:
            _graphs.popitem(last=False)
        try:
            return Graph(self._launches, self._stream)
        except (DeviceFault, RuntimeError) as error:  # the latter from a driver before CUDA 12.3
            message = f"rankpin launches kernels one by one, since it has no CUDA graph: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            return None
