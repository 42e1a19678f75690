"""Which stream a call runs on, and keeping it behind the stream that made its operands."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from rankpin.kernels.runtime.capture import capturing
from rankpin.kernels.runtime.errors import BadType
from rankpin.kernels.runtime.packages import cupy


def stream_handle(stream: Any, array: Any) -> int:
    """The raw handle of `stream`; by default the current stream of CuPy, or of `array`'s owner."""
    if stream is None:
        handle: int = cupy.cuda.get_current_stream().ptr
        if not handle and is_torch_type(array.__class__) and array.is_cuda:
            handle = torch_stream(array.get_device())
        return handle
    if isinstance(stream, int):
        return stream
    for attribute in ("ptr", "cuda_stream"):
        if hasattr(stream, attribute):
            return int(getattr(stream, attribute))
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    raise BadType(f"stream must be a CUDA stream or its handle, not {type(stream).__name__}")


def wait_for(producer: int, stream: int) -> None:
    """Order what is queued on `stream` from now on behind what `producer` has queued."""
    if capturing(producer) != capturing(stream):
        return  # CUDA has no dependency into or out of a capture
    runtime = cupy.cuda.runtime
    event = runtime.eventCreateWithFlags(runtime.eventDisableTiming)
    try:
        runtime.eventRecord(event, producer)
        runtime.streamWaitEvent(stream, event)
    finally:
        runtime.eventDestroy(event)


def torch_stream(device: int) -> int:
    return _torch_stream_finder()(device)


@functools.cache
def _torch_stream_finder() -> Callable[[int], int]:
    """PyTorch's public way takes 4 µs, so use its own compiler's way while that is there."""
    torch = sys.modules["torch"]
    quick = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return quick or (lambda device: torch.cuda.current_stream(device).cuda_stream)


def _is_torch_type(kind: type) -> bool:
    """Pass an array's `__class__`, which sees through proxies as `isinstance` does."""
    torch = sys.modules.get("torch")
    return torch is not None and issubclass(kind, torch.Tensor)


is_torch_type: Callable[[type], bool] = functools.lru_cache(maxsize=64)(_is_torch_type)
