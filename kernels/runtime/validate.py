"""Checks that every kernel makes on its arguments before it launches anything."""

import numbers
import types
from collections.abc import Mapping

import numpy as np

from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.errors import BadArgument, BadType
from rankpin.kernels.runtime.views import View

MAX_EXTENT = 2**31 - 2**16  # kernels index with 32 bits, and round up to whole tiles
_OVERLAP_EFFORT = 100_000  # candidates that NumPy may try before we assume the worst


def real_number(value: object, name: str) -> float:
    if not isinstance(value, (float, int, numbers.Real)):  # the abstract check is slow
        raise BadType(f"{name} must be a real number, not {type(value).__name__}")
    return float(value)


def check_arrays(device: Device, inputs: Mapping[str, View], outputs: Mapping[str, View]) -> None:
    """Refuse arrays that are elsewhere or misaligned, and outputs that overlap anything."""
    arrays = {**inputs, **outputs}
    for name, view in arrays.items():
        _check_array(device, name, view)
    for name, output in outputs.items():
        if _overlaps_itself(output):
            raise BadArgument(f"{name} has elements that share memory; pass an ordinary array")
        for other_name, other in arrays.items():
            if other_name != name and _overlap(output, other):
                raise BadArgument(f"{name} overlaps {other_name}; give it memory of its own")


def _check_array(device: Device, name: str, view: View) -> None:
    if max(view.shape, default=0) > MAX_EXTENT:
        raise BadArgument(f"{name} has shape {view.shape}; the limit is {MAX_EXTENT:,} an axis")
    if 0 in view.shape:
        return
    if view.device != device.index:
        raise BadArgument(
            f"{name} is on GPU {view.device} but GPU {device.index} is current; "
            "keep the arrays on one GPU and select it"
        )
    if any(offset % view.dtype.size for offset in (view.pointer, *view.strides)):
        raise BadArgument(f"{name} is not aligned to its {view.dtype.size}-byte elements")


def _overlaps_itself(view: View) -> bool:
    if 0 in view.shape:
        return False
    span = view.dtype.size
    for stride, extent in sorted(zip(map(abs, view.strides), view.shape, strict=True)):
        if extent > 1 and stride < span:
            return True
        span += stride * (extent - 1)
    return False


def _byte_range(view: View) -> range:
    reaches = [stride * (n - 1) for stride, n in zip(view.strides, view.shape, strict=True)]
    start = view.pointer + sum(reach for reach in reaches if reach < 0)
    return range(start, start + sum(map(abs, reaches)) + view.dtype.size)


def _overlap(first: View, second: View) -> bool:
    """Exact, so that two column blocks of one matrix do not count."""
    if 0 in first.shape or 0 in second.shape:
        return False
    one, other = _byte_range(first), _byte_range(second)
    if one.stop <= other.start or other.stop <= one.start:
        return False
    return np.may_share_memory(_outline(first), _outline(second), _OVERLAP_EFFORT)


def _outline(view: View) -> np.ndarray:
    """A NumPy array at the same addresses. It must never be read."""
    interface = {
        "version": 3,
        "data": (view.pointer, True),
        "typestr": f"V{view.dtype.size}",
        "shape": view.shape,
        "strides": view.strides,
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))
