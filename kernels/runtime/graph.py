"""Several launches as one CUDA graph, which costs the host less than any one of them."""

import functools
import weakref
from collections.abc import Sequence
from typing import Any

from rankpin.kernels.runtime.capture import beside_any_capture
from rankpin.kernels.runtime.device import checked, in_context, make_current
from rankpin.kernels.runtime.errors import DeviceFault
from rankpin.kernels.runtime.launch import KernelLaunch
from rankpin.kernels.runtime.packages import driver


class Graph:
    """The launches as they are bound now. Only one thread at a time may `launch` it."""

    def __init__(self, launches: Sequence[KernelLaunch], stream: int) -> None:
        make_current(launches[0].kernel.device)
        handle = driver.CUstream(stream)
        if int(checked(driver.cuStreamGetCtx(handle))) != int(checked(driver.cuCtxGetCurrent())):
            raise DeviceFault("the stream has a context of its own, whose SMs a graph may leave")
        # Node by node: another thread could spoil a capture, just by synchronising the device.
        graph = checked(driver.cuGraphCreate(0))
        try:
            earlier = launches[0].add_to(graph)
            for launch in launches[1:]:
                node = launch.add_to(graph)
                _connect(graph, earlier, node, launch.kernel.dependent_launch)
                earlier = node
            with beside_any_capture():
                executable = checked(driver.cuGraphInstantiate(graph, 0))
        finally:
            driver.cuGraphDestroy(graph)
        weakref.finalize(self, _destroy, executable).atexit = False
        self.launch = functools.partial(in_context, driver.cuGraphLaunch, executable, handle)


def _connect(graph: Any, earlier: Any, later: Any, dependent_launch: bool) -> None:
    edge = driver.CUgraphEdgeData()
    if dependent_launch:
        edge.type = driver.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC
        edge.from_port = driver.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
    add = getattr(driver, "cuGraphAddDependencies_v2", driver.cuGraphAddDependencies)  # CUDA 12, 13
    checked(add(graph, [earlier], [later], [edge], 1))


def _destroy(executable: Any) -> None:
    """The driver lets launches that are still queued finish."""
    with beside_any_capture():
        driver.cuGraphExecDestroy(executable)
