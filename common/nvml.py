"""NVIDIA's management library, which is optional."""

import functools
from typing import Any


@functools.cache
def library() -> Any:
    """The `pynvml` module, initialised, or None if it or the driver is missing."""
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml
