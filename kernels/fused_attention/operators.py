"""Attention as PyTorch operators."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rankpin.kernels.fused_attention.api import options_of
from rankpin.kernels.fused_attention.plans import backward_plan, forward_plan
from rankpin.kernels.runtime.device import current_device
from rankpin.kernels.runtime.errors import BadArgument
from rankpin.kernels.runtime.streams import torch_stream
from rankpin.kernels.runtime.tensor_map import ALIGNMENT
from rankpin.kernels.runtime.torch_operators import TorchScratch, autocast, operator
from rankpin.kernels.runtime.views import inspect_tensor

_OPTIONS = (
    "Tensor? cu_seqlens_q, Tensor? cu_seqlens_k, bool deterministic, "
    "bool causal, float? scale, int[]? window"
)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool = False,
    scale: float | None = None,
    window: tuple[int, int] | None = None,
    deterministic: bool = False,
) -> Tensor:
    """`softmax(scale * q @ kᵀ) @ v` for (batch, heads, length, dim) tensors, with gradients.

    The arguments are those of `rankpin.kernels.attention`. The result is laid out as `q` is. With
    `deterministic`, or under `torch.use_deterministic_algorithms`, gradients repeat bit for bit.
    """
    out: Tensor = _forward(*autocast(q, k, v), None, None, deterministic, causal, scale, window)[0]
    return out


def attention_varlen(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: tuple[int, int] | None = None,
    deterministic: bool = False,
) -> Tensor:
    """`attention` within each of the sequences that are packed in (tokens, heads, dim) tensors.

    Sequence i is the tokens from `cu_seqlens_q[i]` up to `cu_seqlens_q[i + 1]`, which are int32 and
    on the GPU. `cu_seqlens_k` is the same by default. The longest length is not needed.
    """
    offsets = cu_seqlens_q, cu_seqlens_q if cu_seqlens_k is None else cu_seqlens_k
    out: Tensor = _forward(*autocast(q, k, v), *offsets, deterministic, causal, scale, window)[0]
    return out


def _new_like(tensor: Tensor) -> Tensor:
    """With its order of axes, if the kernels can write that."""
    if tensor.stride(-1) == 1:
        return torch.empty_like(tensor)
    return tensor.new_empty(tensor.shape)


def _new_results(
    q: Tensor, k: Tensor, v: Tensor, cu_seqlens_q: Tensor | None, *_: Any
) -> tuple[Tensor, Tensor]:
    axes = "(batch, heads, length, dim)" if cu_seqlens_q is None else "(tokens, heads, dim)"
    if not q.dim() == k.dim() == v.dim() == (4 if cu_seqlens_q is None else 3):
        shapes = ", ".join(str(tuple(each.shape)) for each in (q, k, v))
        raise BadArgument(f"q, k and v must be {axes} tensors, but their shapes are {shapes}")
    rows = q.shape[:3] if cu_seqlens_q is None else (q.shape[1], q.shape[0])
    return _new_like(q), q.new_empty(rows, dtype=torch.float32)


def _new_gradients(d_out: Tensor, q: Tensor, k: Tensor, v: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return _new_like(q), _new_like(k), _new_like(v)


@operator(f"attention(Tensor q, Tensor k, Tensor v, {_OPTIONS}) -> (Tensor, Tensor)", _new_results)
def _forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_q: Tensor | None,
    cu_k: Tensor | None,
    _: bool,
    *options: Any,
) -> tuple[Tensor, Tensor]:
    """The output and the log-sum-exp."""
    out, lse = _new_results(q, k, v, cu_q)
    _run(forward_plan, (*map(_loadable, (q, k, v)), out, lse, cu_q, cu_k), options_of(*options))
    return out, lse


@operator(
    "attention_backward(Tensor d_out, Tensor q, Tensor k, Tensor v, Tensor out, Tensor lse, "
    f"{_OPTIONS}) -> (Tensor, Tensor, Tensor)",
    _new_gradients,
)
def _gradients(
    d_out: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    cu_q: Tensor | None,
    cu_k: Tensor | None,
    deterministic: bool,
    *options: Any,
) -> tuple[Tensor, ...]:
    gradients = _new_gradients(d_out, q, k, v)
    forward = *map(_loadable, (q, k, v, out)), lse.contiguous(), cu_q, cu_k
    tensors = *forward, _loadable(d_out), *gradients
    deterministic |= torch.are_deterministic_algorithms_enabled()
    _run(backward_plan, tensors, options_of(*options), deterministic)
    return gradients


def _loadable(tensor: Tensor) -> Tensor:
    """A copy, unless the kernels can load it. Autograd often passes a broadcast gradient."""
    *outer, inner = tensor.stride()
    if inner == 1 and not math.gcd(tensor.data_ptr(), 2 * math.gcd(*outer)) % ALIGNMENT:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def _run(plan_of: Any, tensors: Sequence[Tensor | None], *options: Any) -> None:
    device = current_device()
    found = [(0, None) if each is None else inspect_tensor(each) for each in tensors]
    addresses, arrays = zip(*found, strict=True)
    plan = plan_of(device, arrays, *options)
    plan.run(torch_stream(device.index), addresses, TorchScratch)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    q, k, v, cu_q, cu_k, *ctx.options = inputs
    ctx.save_for_backward(q, k, v, *output, cu_q, cu_k)
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)  # or autograd fills zeros for the log-sum-exp's gradient


def _backward(ctx: Any, d_out: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if d_out is None:
        return (None,) * 9
    return *_gradients(d_out, *ctx.saved_tensors, *ctx.options), *(None,) * 6


def _refuse_second_derivative(*_: Any) -> None:
    raise BadArgument("attention has first derivatives only")


torch.library.register_autograd("rankpin::attention", _backward, setup_context=_save)
torch.library.register_autograd("rankpin::attention_backward", _refuse_second_derivative)
