"""Living with callers who capture CUDA graphs."""

import contextlib
from collections.abc import Iterator

from rankpin.kernels.runtime.device import checked
from rankpin.kernels.runtime.packages import cupy, driver


def capturing(stream: int) -> bool:
    return bool(stream and cupy.cuda.runtime.streamIsCapturing(stream))


@contextlib.contextmanager
def beside_any_capture() -> Iterator[None]:
    """PyTorch captures in a mode in which taking or freeing memory would spoil the graph."""
    relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    previous = checked(driver.cuThreadExchangeStreamCaptureMode(relaxed))
    try:
        yield
    finally:
        checked(driver.cuThreadExchangeStreamCaptureMode(previous))
