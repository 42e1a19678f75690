"""Copies from each rank's GPU to the one `offset` after it. Ranks must see all GPUs of the node.

Offsets 1 to n − 1 cover every pair of n GPUs in both directions.
"""

import contextlib

from rankpin.common import values
from rankpin.kernels.runtime.packages import cupy
from rankpin.kernels.workloads.gpu_bandwidth import timed_copy
from rankpin.kernels.workloads.kind import GPU_ONLY, Key, WorkloadKind, size_key
from rankpin.kernels.workloads.metric import Metric
from rankpin.kernels.workloads.prepared import PreparedWorkload, RankContext


def prepare(context: RankContext, offset: int, size: int) -> PreparedWorkload:
    runtime = cupy.cuda.runtime
    own = runtime.getDevice()
    peer = cupy.cuda.Device((own + offset) % runtime.getDeviceCount())
    if peer.id == own:
        route = "copies within one GPU (fallback: no peer is visible; see --all-gpus-visible)"
    elif runtime.deviceCanAccessPeer(own, peer.id):
        route = "peer-to-peer copies"
        with contextlib.suppress(runtime.CUDARuntimeError):  # an earlier point has enabled it
            runtime.deviceEnablePeerAccess(peer.id)
    else:
        route = "copies through the host (fallback: no peer access)"
    metric, sample = Metric("B/s", True, size, link_bytes=size), timed_copy(context, size, peer)
    return PreparedWorkload(metric, route, sample, evidence={"peer": peer.pci_bus_id.lower()})


_OFFSET = Key(values.count, 1, label="key=value")
_KEYS = {"device": GPU_ONLY, "offset": _OFFSET, "size": size_key(256 << 20)}
KIND = WorkloadKind(prepare, _KEYS, needs_gpu=True)
