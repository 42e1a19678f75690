"""The built-in workloads, under their names in a sweep file.

Importing this loads NumPy, which reads its thread count once: a rank must be bound by then.
"""

from collections.abc import Mapping
from typing import Any

from rankpin.kernels.workloads import (
    allreduce,
    attention,
    bandwidth,
    burn,
    fed_gemm,
    gemm,
    gpu_bandwidth,
    host_copy,
    launch,
    nccl_allreduce,
    peer_copy,
    pingpong,
)
from rankpin.kernels.workloads.kind import WorkloadKind
from rankpin.kernels.workloads.prepared import PreparedWorkload, RankContext

WORKLOADS = {
    "gemm": gemm.KIND,
    "attention": attention.FORWARD,
    "attention-backward": attention.BACKWARD,
    "bandwidth": bandwidth.KIND,
    "copy": host_copy.KIND,
    "fed-gemm": fed_gemm.KIND,
    "launch": launch.KIND,
    "pingpong": pingpong.KIND,
    "allreduce": allreduce.KIND,
    "gpu-bandwidth": gpu_bandwidth.KIND,
    "peer-copy": peer_copy.KIND,
    "nccl-allreduce": nccl_allreduce.KIND,
    "burn": burn.KIND,
}
_EXTERNAL = WorkloadKind()


def kind_named(name: object) -> WorkloadKind:
    """A user's command declares nothing, and nor does a workload in a later rankpin's records."""
    return WORKLOADS.get(str(name), _EXTERNAL)


def prepare(context: RankContext, name: str, options: Mapping[str, Any]) -> PreparedWorkload:
    function = WORKLOADS[name].prepare
    assert function is not None
    return function(context, **options)
