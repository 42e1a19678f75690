"""The launches of one call, made ready to run again and again on one stream."""

import collections
import functools
import warnings
import weakref
from collections.abc import Callable, Iterable

from rankpin.kernels.errors import DeviceFault
from rankpin.kernels.runtime.capture import capturing
from rankpin.kernels.runtime.device import in_context
from rankpin.kernels.runtime.graph import Graph
from rankpin.kernels.runtime.launch import Launch
from rankpin.kernels.runtime.memory import scratch

# A graph takes 150 µs to build and 110 KiB of device memory, so only calls that repeat get one.
RUNS_BEFORE_GRAPH = 3
GRAPHS = 64

_latest_graphs: collections.deque[Graph] = collections.deque(maxlen=GRAPHS)


class Routine:
    """`launches_at` is given the address of the scratch memory that the launches share.

    `as_graph` is for launches with scratch, whose address no two threads hold at once. It saves
    host time, but the first kernel no longer starts while the one before it ends.
    """

    def __init__(
        self,
        launches_at: Callable[[int], Iterable[Launch]],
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
    def __init__(self, launches: Iterable[Launch], stream: int) -> None:
        self._launches, self._stream = [*launches], stream
        self._calls = [launch.on(stream) for launch in self._launches]

    def run(self) -> None:
        for call in self._calls:
            in_context(call)


class _GraphedChain(_Chain):
    """Its graph lasts until newer ones push it out."""

    def __init__(self, launches: Iterable[Launch], stream: int) -> None:
        super().__init__(launches, stream)
        self._graph: Callable[[], Graph | None] = lambda: None
        self._plain_runs, self._build_after = 0, RUNS_BEFORE_GRAPH

    def run(self) -> None:
        if capturing(self._stream):  # a capture takes kernels, but no graph
            super().run()
        elif graph := self._graph():
            in_context(graph.launch)
        else:
            super().run()
            self._plain_runs += 1
            if self._plain_runs == self._build_after:
                self._build_after *= 8  # or too many busy chains would keep evicting each other
                self._build_graph()

    def _build_graph(self) -> None:
        try:
            graph = Graph(self._launches, self._stream)
        except (DeviceFault, RuntimeError) as error:  # no memory, or a driver before CUDA 12.3
            message = f"rankpin launches kernels one by one, since it has no CUDA graph: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        else:
            _latest_graphs.append(graph)
            self._graph = weakref.ref(graph)
