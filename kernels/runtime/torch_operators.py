"""What the PyTorch operators share. Only `rankpin.kernels.pytorch` leads here."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from rankpin.kernels.runtime.errors import BadArgument

_LIBRARY = torch.library.Library("rankpin", "FRAGMENT")
_CURRENT_GPU = torch.device("cuda")


def operator(schema: str, fake: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Define `torch.ops.rankpin.NAME`, to run on the GPU of its first argument.

    `fake` gives its results' shapes. `torch.library.custom_op` would double a call's host time.
    """
    name = schema.partition("(")[0]

    def define(function: Callable[..., Any]) -> Any:
        @functools.wraps(function)
        def on_its_device(first: torch.Tensor, *arguments: Any, **options: Any) -> Any:
            if not first.is_cuda:
                raise BadArgument(f"{name} takes tensors on an NVIDIA GPU, not on {first.device}")
            if first.get_device() == torch.cuda.current_device():
                return function(first, *arguments, **options)
            with torch.cuda.device(first.device):
                return function(first, *arguments, **options)

        _LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
        _LIBRARY.impl(name, on_its_device, "CompositeExplicitAutograd")
        torch.library.register_fake(f"rankpin::{name}", fake, lib=_LIBRARY)
        return functools.partial(_call, getattr(torch.ops.rankpin, name).default)

    return define


def _call(overload: Any, *arguments: Any) -> Any:
    """Under `no_grad`, past autograd's wrapper, which is in Python and would only pass it on."""
    if torch.is_grad_enabled() or torch.compiler.is_compiling():
        return overload(*arguments)
    with torch._C._AutoDispatchBelowAutograd():
        return overload(*arguments)


def autocast(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """In the type that `torch.autocast` asks for, if it is on. As in PyTorch, float64 stays."""
    if not torch.is_autocast_enabled("cuda"):
        return tensors
    dtype = torch.get_autocast_dtype("cuda")
    return tuple(each if each.dtype == torch.float64 else each.to(dtype) for each in tensors)


class TorchScratch:
    """A plan's `Allocator`, for the current stream. PyTorch's own graphs keep such memory alive."""

    def __init__(self, size: int, stream: int) -> None:
        self._tensor = torch.empty(size, dtype=torch.uint8, device=_CURRENT_GPU)
        self.ptr: int = self._tensor.data_ptr()
