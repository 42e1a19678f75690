"""`rankpin.kernels.attention`."""

import functools
from typing import Any

from rankpin.kernels.fused_attention import hopper, portable
from rankpin.kernels.fused_attention.arguments import Arguments
from rankpin.kernels.fused_attention.configuration import Configuration
from rankpin.kernels.fused_attention.shape import Problem
from rankpin.kernels.runtime.addresses import SCRATCH
from rankpin.kernels.runtime.backend import Chooser
from rankpin.kernels.runtime.device import Device, current_device
from rankpin.kernels.runtime.dtypes import DType
from rankpin.kernels.runtime.launch_plan import LaunchPlan
from rankpin.kernels.runtime.memory import new_array
from rankpin.kernels.runtime.streams import stream_handle
from rankpin.kernels.runtime.validate import real_number
from rankpin.kernels.runtime.views import Fingerprint, View, inspect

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
    q_at, queries = inspect(q, "q", handle)
    (k_at, keys), (v_at, values) = inspect(k, "k", handle), inspect(v, "v", handle)
    if scale is not None:
        scale = real_number(scale, "scale")
    if out is None:
        out = new_array(*_result_of(queries), handle)
    out_at, result = inspect(out, "out", handle)
    lse_at, row_lse = (0, None) if lse is None else inspect(lse, "lse", handle)
    plan = _prepared(queries, keys, values, result, row_lse, bool(causal), scale, device, portable)
    plan.run(handle, (q_at, k_at, v_at, out_at, lse_at))
    return out


@functools.lru_cache(maxsize=4096)
def _result_of(q: Fingerprint) -> tuple[tuple[int, ...], DType]:
    queries = View.of(q, "q", 0)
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
    portable: bool,
) -> LaunchPlan:
    queries = View.of(q, "q", 0)
    if scale is None:
        scale = max((1, *queries.shape[-1:])) ** -0.5
    others = View.of(k, "k", 1), View.of(v, "v", 2), View.of(out, "out", 3)
    arguments = Arguments(queries, *others, lse and View.of(lse, "lse", 4), causal, scale)
    check = arguments.check(device)
    if not arguments.shape.rows:
        return LaunchPlan([])
    problem = Problem(arguments.shape, queries.dtype)
    plan = prepare(arguments, CHOOSER.choose(problem, device, portable), device)
    plan.check = check
    return plan


def prepare(call: Arguments, config: Configuration, device: Device) -> LaunchPlan:
    problem = Problem(call.shape, call.q.dtype)
    backend = CHOOSER.backend(problem, device, config.portable)
    launches = backend.launches(config, problem, call, device, SCRATCH)
    return LaunchPlan(launches, backend.scratch_bytes(config, problem, device))
