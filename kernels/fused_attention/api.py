"""`rankpin.kernels.attention`."""

import functools
from typing import Any

from rankpin.kernels.fused_attention import hopper, portable
from rankpin.kernels.fused_attention.arguments import Arguments
from rankpin.kernels.fused_attention.configuration import Configuration
from rankpin.kernels.fused_attention.shape import Problem
from rankpin.kernels.runtime.backend import Chooser
from rankpin.kernels.runtime.device import Device, current_device
from rankpin.kernels.runtime.dtypes import DType
from rankpin.kernels.runtime.launch_plan import LaunchPlan
from rankpin.kernels.runtime.memory import new_array, stream_handle
from rankpin.kernels.runtime.validate import real_number
from rankpin.kernels.runtime.views import Fingerprint, View, fingerprint_of

CHOOSER: Chooser[Problem, Configuration, Arguments] = Chooser(
    [hopper, portable], "attention for the {device.name}: it needs an NVIDIA GPU from sm_80 on"
)


def attention(
    q: Any,
    k: Any,
    v: Any,
    causal: bool = False,
    out: Any = None,
    stream: Any = None,
    *,
    scale: float | None = None,
    lse: Any = None,
    portable: bool = False,
) -> Any:
    """Queue `out = softmax(scale * q @ kᵀ) @ v` on `stream`, and return `out`.

    The arrays are CuPy or DLPack arrays of bfloat16 or float16, with shape (batch, heads, length,
    dim) and dim 64, 128 or 256. For token-major storage, pass a transposed view. `k` and `v` may
    have fewer heads than `q`, each serving a run of its heads, and another length.

    With `causal`, the last query sees every key, and each one before it sees one fewer. A query
    that sees no key gives zeros. `scale` is 1 / √dim by default.

    `lse`, a float32 array of shape (batch, heads, queries), receives each row's log-sum-exp.
    `portable` forces the kernel that GPUs other than Hopper get.
    """
    device = current_device()
    handle = stream_handle(stream, q)
    queries = fingerprint_of(q, "q", handle)
    keys, values = fingerprint_of(k, "k", handle), fingerprint_of(v, "v", handle)
    if scale is not None:
        scale = real_number(scale, "scale")
    if out is None:
        out = new_array(*_result_of(queries), handle)
    result = fingerprint_of(out, "out", handle)
    row_lse = None if lse is None else fingerprint_of(lse, "lse", handle)
    _prepared(
        queries, keys, values, result, row_lse, bool(causal), scale, device, handle, portable
    ).run()
    return out


@functools.lru_cache(maxsize=4096)
def _result_of(q: Fingerprint) -> tuple[tuple[int, ...], DType]:
    queries = View.of(q, "q")
    return queries.shape, queries.dtype


@functools.lru_cache(maxsize=4096)
def _prepared(
    q: Fingerprint,
    k: Fingerprint,
    v: Fingerprint,
    out: Fingerprint,
    lse: Fingerprint | None,
    causal: bool,
    scale: float | None,
    device: Device,
    stream: int,
    portable: bool,
) -> LaunchPlan:
    queries = View.of(q, "q")
    if scale is None:
        scale = max((1, *queries.shape[-1:])) ** -0.5
    others = View.of(k, "k"), View.of(v, "v"), View.of(out, "out"), lse and View.of(lse, "lse")
    arguments = Arguments(queries, *others, causal, scale)
    arguments.check(device)
    if not arguments.shape.rows:
        return LaunchPlan(lambda _: (), 0, stream)
    problem = Problem(arguments.shape, queries.dtype)
    return prepare(arguments, CHOOSER.choose(problem, device, portable), device, stream)


def prepare(call: Arguments, config: Configuration, device: Device, stream: int) -> LaunchPlan:
    problem = Problem(call.shape, call.q.dtype)
    backend = CHOOSER.backend(problem, device, config.portable)
    launches_at = functools.partial(backend.launches, config, problem, call, device)
    return LaunchPlan(launches_at, backend.scratch_bytes(config, problem, device), stream)
