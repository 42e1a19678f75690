"""The GEMM as a PyTorch operator."""

import math
from typing import Any

import torch

from rankpin.kernels.matmul.api import plan_of
from rankpin.kernels.matmul.product import result_shape, result_type
from rankpin.kernels.runtime.device import current_device
from rankpin.kernels.runtime.errors import BadArgument
from rankpin.kernels.runtime.streams import torch_stream
from rankpin.kernels.runtime.torch_operators import TorchScratch, autocast, operator
from rankpin.kernels.runtime.views import inspect_tensor, stored_type


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """`a @ b`, broadcast as by `torch.matmul`, with gradients.

    The tensors hold bfloat16, float16, float64, float32 (multiplied as tf32) or float8_e4m3fn,
    whose result is bfloat16.
    """
    a, b = autocast(a, b)
    if a.dim() == b.dim() == 2:
        return _matmul(a, b)
    if a.dim() == 0 or b.dim() == 0:
        raise BadArgument("matmul takes vectors, matrices or batches of them, not scalars")
    if b.dim() == 1:
        return matmul(a, b.unsqueeze(1)).squeeze(-1)
    if a.dim() == 1:
        return matmul(a.unsqueeze(0), b).squeeze(-2)
    if b.dim() == 2:  # as one tall product, whose gradient for `b` is one product too
        return _matmul(a.flatten(0, -2), b).unflatten(0, a.shape[:-1])
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (
        each.expand(*batch, -1, -1).reshape(math.prod(batch), *each.shape[-2:]) for each in (a, b)
    )
    return _matmul(a, b).unflatten(0, batch)


def _new_result(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    if a.device != b.device:
        raise BadArgument(f"a is on {a.device} but b is on {b.device}; move one of them")
    dtype = result_type(stored_type(a.dtype, "a"), stored_type(b.dtype, "b"))
    return a.new_empty(result_shape(a.shape, b.shape), dtype=getattr(torch, dtype.numpy))


@operator("matmul(Tensor a, Tensor b) -> Tensor", fake=_new_result)
def _matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    out, device = _new_result(a, b), current_device()
    addresses, arrays = zip(*map(inspect_tensor, (a, b, out)), strict=True)
    plan_of(device, *arrays).run(torch_stream(device.index), addresses, TorchScratch)
    return out


def _save_operands(ctx: Any, inputs: tuple[torch.Tensor, torch.Tensor], output: Any) -> None:
    (a, b), (of_a, of_b) = inputs, ctx.needs_input_grad[:2]
    ctx.save_for_backward(a if of_b else None, b if of_a else None)
    ctx.b_is_transposed = b.stride(-2) == 1


def _backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, torch.Tensor | None]:
    """Autograd sums a gradient over the batch for a matrix that served all of it."""
    a, b = ctx.saved_tensors
    of_a = None if b is None else _matmul(grad, b.to(grad.dtype).mT)
    if a is None:
        return of_a, None
    a = a.to(grad.dtype)
    # A layer passes its weight transposed, and would copy a gradient that is not laid out like it.
    return of_a, _matmul(grad.mT, a).mT if ctx.b_is_transposed else _matmul(a.mT, grad)


torch.library.register_autograd("rankpin::matmul", _backward, setup_context=_save_operands)
