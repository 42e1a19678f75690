"""Device memory that is safe to use on a stream, from CuPy's pool."""

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rankpin.kernels.runtime.capture import beside_any_capture, capturing
from rankpin.kernels.runtime.dtypes import DType
from rankpin.kernels.runtime.packages import cupy, ml_dtypes

WORKSPACE_BYTES = 32 << 20
_WORKSPACES = 16

# A graph replays the addresses that it captured, so its scratch can never go back to the pool.
_captured_scratch: dict[tuple[int, int], list[Any]] = {}


@functools.cache
def numpy_type(dtype: DType) -> Any:
    return np.dtype(getattr(np, dtype.numpy, None) or getattr(ml_dtypes, dtype.numpy))


def new_array(shape: tuple[int, ...], dtype: DType, stream: int) -> Any:
    """An uninitialised CuPy array, to be written on `stream`."""
    if not capturing(stream):
        return _from_pool(stream, cupy.ndarray, shape, numpy_type(dtype))
    with beside_any_capture():
        return _from_pool(stream, cupy.ndarray, shape, numpy_type(dtype))


def scratch(size: int, stream: int) -> Any:
    """Uninitialised memory at `.ptr`. Hold the result until the kernels that use it are queued."""
    if capturing(stream):
        return _scratch_for_captures(size, stream)
    if size > WORKSPACE_BYTES:
        return _from_pool(stream, cupy.cuda.alloc, size)
    workspace = _workspace_of(cupy.cuda.runtime.getDevice(), stream, threading.get_ident())
    if workspace.size < size:
        workspace.memory, workspace.size = _from_pool(stream, cupy.cuda.alloc, size), size
    return workspace.memory


@dataclass
class _Workspace:
    """Kept between calls, since a trip to the pool costs the host 1 to 2 µs more."""

    memory: Any = None
    size: int = 0


@functools.lru_cache(maxsize=_WORKSPACES)
def _workspace_of(device: int, stream: int, thread: int) -> _Workspace:
    """By thread too: on one stream, another's launches may come between the two of a call."""
    return _Workspace()


def _scratch_for_captures(size: int, stream: int) -> Any:
    held = _captured_scratch.setdefault((cupy.cuda.runtime.getDevice(), stream), [])
    if not held or held[-1].mem.size < size:
        with beside_any_capture():
            held.append(cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0))
    return held[-1]


@dataclass(frozen=True)
class _ForeignStream:
    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


def _from_pool(stream: int, allocate: Callable[..., Any], *arguments: object) -> Any:
    """CuPy reuses a freed block on the stream that was current when it was allocated."""
    if stream == cupy.cuda.get_current_stream().ptr:
        return allocate(*arguments)
    with _as_cupy_stream(stream):
        return allocate(*arguments)


@functools.lru_cache(maxsize=256)
def _as_cupy_stream(stream: int) -> Any:
    return cupy.cuda.Stream.from_external(_ForeignStream(stream))
