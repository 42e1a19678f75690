"""cuDNN's attention and FlashAttention-2, through PyTorch if it is installed."""

import importlib
import importlib.util
import warnings
from typing import Any

from rankpin.kernels.runtime.errors import NoKernel
from rankpin.kernels.runtime.packages import cupy

CUDNN, FLASH = "cuDNN", "FlashAttention-2"


def has_torch() -> bool:
    if importlib.util.find_spec("torch") is None:
        return False
    return bool(importlib.import_module("torch").cuda.is_available())


class TorchAttention:
    """One backend on one set of CuPy arrays. Raises NoKernel if it does not take them."""

    def __init__(
        self, backend: str, q: Any, k: Any, v: Any, causal: bool, scale: float | None = None
    ) -> None:
        self._torch = torch = importlib.import_module("torch")
        self._dtype = q.dtype
        self._arrays = [
            torch.from_dlpack(array.view("int16")).view(getattr(torch, q.dtype.name))
            for array in (q, k, v)
        ]
        queries, keys = q.shape[2], k.shape[2]
        self._options = {"scale": scale, "is_causal": causal and queries > 1}
        self._backend = backend
        # PyTorch aligns cuDNN's mask with the first key. FlashAttention's own is aligned as ours.
        if backend == CUDNN and self._options["is_causal"] and queries != keys:
            raise NoKernel("cuDNN, through PyTorch, has no causal mask for unequal lengths")
        try:
            with warnings.catch_warnings(action="ignore"):
                self()
        except RuntimeError as error:
            raise NoKernel(f"{backend} does not take this attention: {error}") from error

    def __call__(self) -> Any:
        """Run on CuPy's current stream. The result is a CuPy array, valid until the next call."""
        torch, stream = self._torch, cupy.cuda.get_current_stream().ptr
        ours = torch.cuda.ExternalStream(stream) if stream else torch.cuda.default_stream()
        with torch.cuda.stream(ours):
            self._out = out = self._attend()
        memory = cupy.cuda.UnownedMemory(
            out.data_ptr(), out.untyped_storage().nbytes(), out, out.get_device()
        )
        strides = tuple(stride * out.element_size() for stride in out.stride())
        return cupy.ndarray((*out.shape,), self._dtype, cupy.cuda.MemoryPointer(memory, 0), strides)

    def _attend(self) -> Any:
        torch = self._torch
        if self._backend == FLASH:
            flash = torch.ops.aten._scaled_dot_product_flash_attention
            return flash(*self._arrays, **self._options)[0]
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.CUDNN_ATTENTION):
            return torch.nn.functional.scaled_dot_product_attention(
                *self._arrays, **self._options, enable_gqa=True
            )
