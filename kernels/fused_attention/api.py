"""`rankpin.kernels.attention` and `attention_backward`."""

import functools
from typing import Any

from rankpin.kernels.fused_attention.arguments import window_of
from rankpin.kernels.fused_attention.plans import (
    BACKWARD_ARRAYS,
    Options,
    backward_plan,
    forward_plan,
)
from rankpin.kernels.runtime.device import current_device
from rankpin.kernels.runtime.dtypes import DType
from rankpin.kernels.runtime.errors import BadArgument, BadType
from rankpin.kernels.runtime.launch_plan import REMEMBERED_PLANS
from rankpin.kernels.runtime.memory import new_array
from rankpin.kernels.runtime.streams import stream_handle
from rankpin.kernels.runtime.validate import real_number
from rankpin.kernels.runtime.views import Fingerprint, View, inspect

_ABSENT = 0, None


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
    window: tuple[int, int] | None = None,
    cu_seqlens_q: Any = None,
    cu_seqlens_k: Any = None,
    portable: bool = False,
) -> Any:
    """Queue `out = softmax(scale * q @ kᵀ) @ v` on `stream`, and return `out`.

    The arrays are CuPy or DLPack arrays of bfloat16 or float16, with shape (batch, heads, length,
    dim), where dim is a multiple of 8 up to 256. For token-major storage, pass a transposed view.
    `k` and `v` may have fewer heads than `q` (GQA), and another length.

    Masks are aligned with the last query and key. With `causal`, the last query sees every key, and
    each one before it sees one fewer. With `window=(left, right)`, a query sees that many keys
    before and after its own position; -1 is no limit. A query that sees no key gives zeros.

    With `cu_seqlens_q`, the int32 offsets at which sequences begin and the last one ends, the
    arrays are packed as (tokens, heads, dim). `cu_seqlens_k` is the same by default.

    `scale` is 1 / √dim by default. `lse`, a float32 array of shape (batch, heads, queries), or
    (heads, tokens) if packed, receives each row's log-sum-exp, which the backward pass needs.
    `portable` forces the kernel that GPUs other than Hopper get.
    """
    device, handle = current_device(), stream_handle(stream, q)
    found = [inspect(q, "q", handle), inspect(k, "k", handle), inspect(v, "v", handle)]
    options = options_of(causal, scale, window, portable)
    if out is None:
        out = new_array(*_shape_and_type(found[0][1], "q"), handle)
    addresses, arrays = zip(
        *found,
        inspect(out, "out", handle),
        _ABSENT if lse is None else inspect(lse, "lse", handle),
        *_offsets(cu_seqlens_q, cu_seqlens_k, handle),
        strict=True,
    )
    forward_plan(device, arrays, options).run(handle, addresses)
    return out


def attention_backward(
    d_out: Any,
    q: Any,
    k: Any,
    v: Any,
    out: Any,
    lse: Any,
    causal: bool = False,
    stream: Any = None,
    *,
    scale: float | None = None,
    window: tuple[int, int] | None = None,
    cu_seqlens_q: Any = None,
    cu_seqlens_k: Any = None,
    dq: Any = None,
    dk: Any = None,
    dv: Any = None,
    deterministic: bool = False,
    portable: bool = False,
) -> tuple[Any, Any, Any]:
    """Queue the gradients of `attention` on `stream`, and return `dq`, `dk` and `dv`.

    `d_out` is the gradient of `out`. `out` and `lse` are what the forward pass wrote, and the other
    arguments are what it was given. Gradients that are passed are overwritten, not added to.

    With `deterministic`, results repeat bit for bit. Without it, `dq` may vary by rounding.
    """
    device, handle = current_device(), stream_handle(stream, q)
    options = options_of(causal, scale, window, portable)
    if lse is None:
        raise BadType("the backward pass needs lse; pass an array to `attention` to receive it")
    given = zip((q, k, v, out, lse), BACKWARD_ARRAYS, strict=False)
    found = [inspect(array, name, handle) for array, name in given]
    dq, dk, dv = (
        new_array(*_shape_and_type(fingerprint, name), handle) if gradient is None else gradient
        for gradient, name, (_, fingerprint) in zip((dq, dk, dv), "qkv", found, strict=False)
    )
    gradients = {"d_out": d_out, "dq": dq, "dk": dk, "dv": dv}
    addresses, arrays = zip(
        *found,
        *_offsets(cu_seqlens_q, cu_seqlens_k, handle),
        *(inspect(array, name, handle) for name, array in gradients.items()),
        strict=True,
    )
    backward_plan(device, arrays, options, bool(deterministic)).run(handle, addresses)
    return dq, dk, dv


def options_of(causal: object, scale: object, window: object, portable: object = False) -> Options:
    checked_scale = None if scale is None else real_number(scale, "scale")
    return Options(bool(causal), checked_scale, window_of(window), bool(portable))


@functools.lru_cache(maxsize=REMEMBERED_PLANS)
def _shape_and_type(fingerprint: Fingerprint, name: str) -> tuple[tuple[int, ...], DType]:
    view = View.of(fingerprint, name, 0)
    return view.shape, view.dtype


def _offsets(of_queries: Any, of_keys: Any, stream: int) -> tuple[Any, Any]:
    if of_queries is None:
        if of_keys is not None:
            raise BadArgument("cu_seqlens_k needs cu_seqlens_q too")
        return _ABSENT, _ABSENT
    queries = inspect(of_queries, "cu_seqlens_q", stream)
    return queries, queries if of_keys is None else inspect(of_keys, "cu_seqlens_k", stream)
