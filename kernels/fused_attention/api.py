"""`rankpin.kernels.attention`."""

import functools
import numbers
from typing import Any

from rankpin.kernels.errors import BadType
from rankpin.kernels.fused_attention.arguments import Arguments
from rankpin.kernels.fused_attention.choose import choose
from rankpin.kernels.fused_attention.launching import prepare
from rankpin.kernels.runtime.device import Device, current_device
from rankpin.kernels.runtime.launch import Routine
from rankpin.kernels.runtime.memory import new_array, stream_handle
from rankpin.kernels.runtime.views import view_of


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
    queries = view_of(q, "q", handle)
    if scale is None:
        scale = max((1, *queries.shape[-1:])) ** -0.5
    elif not isinstance(scale, (float, numbers.Real)):
        raise BadType(f"scale must be a real number, not {type(scale).__name__}")
    if out is None:
        out = new_array(queries.shape, queries.dtype, handle)
    arguments = Arguments(
        queries,
        view_of(k, "k", handle),
        view_of(v, "v", handle),
        view_of(out, "out", handle),
        None if lse is None else view_of(lse, "lse", handle),
        bool(causal),
        float(scale),
    )
    _prepared(arguments, device, handle, portable).run()
    return out


@functools.lru_cache(maxsize=4096)
def _prepared(arguments: Arguments, device: Device, stream: int, portable: bool) -> Routine:
    arguments.check(device)
    shape = arguments.shape
    if not shape.rows:
        return Routine(lambda _: (), 0, stream)
    return prepare(arguments, choose(shape, arguments.q.dtype, device, portable), device, stream)
