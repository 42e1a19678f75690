"""cuDNN's attention and FlashAttention-2, through PyTorch if it is installed."""

import contextlib
import importlib
import importlib.util
import warnings
from collections.abc import Iterator
from typing import Any

from rankpin.kernels.fused_attention.shape import Window
from rankpin.kernels.runtime.errors import NoKernel
from rankpin.kernels.runtime.packages import cupy

CUDNN, FLASH = "cuDNN", "FlashAttention-2"


def has_torch() -> bool:
    if importlib.util.find_spec("torch") is None:
        return False
    return bool(importlib.import_module("torch").cuda.is_available())


class TorchAttention:
    """One backend on one set of CuPy arrays. Raises NoKernel if it does not take them.

    With `d_out`, a call is the backward pass, and returns dQ, dK and dV. With `cu_seqlens`, a list
    of offsets, the arrays are packed.
    """

    def __init__(
        self,
        backend: str,
        q: Any,
        k: Any,
        v: Any,
        causal: bool,
        scale: float | None = None,
        *,
        window: Window | None = None,
        cu_seqlens: list[int] | None = None,
        d_out: Any = None,
    ) -> None:
        self._torch = torch = importlib.import_module("torch")
        self._backend, self._dtype, self._scale, self._window = backend, q.dtype, scale, window
        self._inputs = [self._tensor(each).requires_grad_(d_out is not None) for each in (q, k, v)]
        self._causal = causal and (cu_seqlens is not None or q.shape[2] > 1)
        self._offsets, self._longest = None, 0
        if cu_seqlens:
            self._offsets = torch.tensor(cu_seqlens, dtype=torch.int32, device="cuda")
            self._longest = int(self._offsets.diff().max())
        if backend == CUDNN and (window or cu_seqlens):
            raise NoKernel("cuDNN, through PyTorch, has no sliding window or packed sequences")
        # PyTorch aligns cuDNN's mask with the first key. FlashAttention's own is aligned as ours.
        if backend == CUDNN and self._causal and q.shape[2] != k.shape[2]:
            raise NoKernel("cuDNN, through PyTorch, has no causal mask for unequal lengths")
        self._d_out = None if d_out is None else self._tensor(d_out)
        try:
            with warnings.catch_warnings(action="ignore"), self._on_cupys_stream():
                self._out = self._forward()
                self()
        except RuntimeError as error:
            raise NoKernel(f"{backend} does not take this attention: {error}") from error

    def __call__(self) -> Any:
        """Run on CuPy's current stream. Results are CuPy arrays, valid until the next call."""
        with self._on_cupys_stream(), self._torch.no_grad():
            if self._d_out is None:
                self._out = self._forward()
                return self._array(self._relayout(self._out))
            # The graph's node itself: autograd's engine would leave the stream, and a capture.
            self._gradients = self._out.grad_fn(self._relayout(self._d_out))[:3]
            return [self._array(self._relayout(each)) for each in self._gradients]

    def _forward(self) -> Any:
        torch = self._torch
        if self._backend == CUDNN:
            with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.CUDNN_ATTENTION):
                return torch.nn.functional.scaled_dot_product_attention(
                    *self._inputs, is_causal=self._causal, scale=self._scale, enable_gqa=True
                )
        # The operator behind both PyTorch's `varlen_attn` and its flash backend.
        left, right = self._window or (None, None)
        return torch.ops.aten._flash_attention_forward(
            *map(self._relayout, self._inputs),
            *(self._offsets, self._offsets, self._longest, self._longest),
            *(0.0, self._causal, False),
            scale=self._scale,
            window_size_left=left,
            window_size_right=right,
        )[0]

    def _relayout(self, tensor: Any) -> Any:
        """Between our axes and the backend's: FlashAttention has tokens before heads."""
        swaps = self._backend == FLASH and self._offsets is None
        return tensor.transpose(1, 2) if swaps else tensor

    @contextlib.contextmanager
    def _on_cupys_stream(self) -> Iterator[None]:
        cuda, stream = self._torch.cuda, cupy.cuda.get_current_stream().ptr
        with cuda.stream(cuda.ExternalStream(stream) if stream else cuda.default_stream()):
            yield

    def _tensor(self, array: Any) -> Any:
        torch = self._torch
        return torch.from_dlpack(array.view("int16")).view(getattr(torch, self._dtype.name))

    def _array(self, tensor: Any) -> Any:
        storage = tensor.untyped_storage()
        memory = cupy.cuda.UnownedMemory(
            storage.data_ptr(), storage.nbytes(), tensor, tensor.get_device()
        )
        pointer = cupy.cuda.MemoryPointer(memory, tensor.data_ptr() - storage.data_ptr())
        strides = tuple(stride * tensor.element_size() for stride in tensor.stride())
        return cupy.ndarray((*tensor.shape,), self._dtype, pointer, strides)
