"""`rankpin.kernels.attention`."""

import functools
from typing import Any

from rankpin.kernels.dtypes import DType
from rankpin.kernels.fused_attention.arguments import Arguments
from rankpin.kernels.fused_attention.choose import choose
from rankpin.kernels.fused_attention.launching import prepare
from rankpin.kernels.runtime.device import Device, current_device
from rankpin.kernels.runtime.memory import new_array, stream_handle
from rankpin.kernels.runtime.routine import Routine
from rankpin.kernels.runtime.validate import real_number
from rankpin.kernels.runtime.views import Fingerprint, View, fingerprint_of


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
    sums = None if lse is None else fingerprint_of(lse, "lse", handle)
    _prepared(
        queries, keys, values, result, sums, bool(causal), scale, device, handle, portable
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
) -> Routine:
    queries = View.of(q, "q")
    if scale is None:
        scale = max((1, *queries.shape[-1:])) ** -0.5
    others = View.of(k, "k"), View.of(v, "v"), View.of(out, "out"), lse and View.of(lse, "lse")
    arguments = Arguments(queries, *others, causal, scale)
    arguments.check(device)
    shape = arguments.shape
    if not shape.rows:
        return Routine(lambda _: (), 0, stream)
    return prepare(arguments, choose(shape, arguments.q.dtype, device, portable), device, stream)
