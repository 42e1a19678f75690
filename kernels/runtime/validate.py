"""Checks that every kernel makes on its arguments before it launches anything."""

import math
import numbers
import types
from collections.abc import Mapping, Sequence

import numpy as np

from rankpin.kernels.runtime.addresses import position_of
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.errors import BadArgument, BadType
from rankpin.kernels.runtime.views import View

MAX_EXTENT = 2**31 - 2**16  # kernels index with 32 bits, and round up to whole tiles
_OVERLAP_EFFORT = 100_000  # candidates that NumPy may try before we assume the worst


def real_number(value: object, name: str) -> float:
    if not isinstance(value, (float, int, numbers.Real)):  # the abstract check is slow
        raise BadType(f"{name} must be a real number, not {type(value).__name__}")
    return float(value)


def check_arrays(
    device: Device, inputs: Mapping[str, View], outputs: Mapping[str, View]
) -> "OverlapCheck":
    """Refuse arrays that are elsewhere or misaligned, and outputs that overlap anything.

    Between symbolic addresses nothing overlaps, so a plan runs the returned check on the real ones.
    """
    for name, view in (*inputs.items(), *outputs.items()):
        _check_array(device, name, view)
    for name, output in outputs.items():
        if _overlaps_itself(output):
            raise BadArgument(f"{name} has elements that share memory; pass an ordinary array")
    return OverlapCheck(inputs, outputs)


class OverlapCheck:
    def __init__(self, inputs: Mapping[str, View], outputs: Mapping[str, View]) -> None:
        self._views = {**inputs, **dict([*outputs.items()][::-1])}  # so `out` is named first
        # Two arrays' bounds meet when the distance between their addresses is in a certain range.
        self._pairs: list[tuple[int, int, int, int, str, str]] = []
        earlier: list[tuple[str, int, int, int]] = []
        for name, view in self._views.items():
            if 0 in view.shape:
                continue
            position, (start, stop) = position_of(view.pointer), _bounds(view)
            for other, its_position, its_start, its_stop in earlier if name in outputs else ():
                if position < 0:
                    self._refuse_overlap(name, other, view.pointer, self._views[other].pointer)
                else:
                    distances = its_start - stop, its_stop - start
                    self._pairs.append((position, its_position, *distances, name, other))
            earlier.append((name, position, start, stop))

    def __call__(self, addresses: Sequence[int]) -> None:
        for first, second, low, high, name, other in self._pairs:
            if low < addresses[first] - addresses[second] < high:
                self._refuse_overlap(name, other, addresses[first], addresses[second])

    def _refuse_overlap(self, name: str, other: str, address: int, its_address: int) -> None:
        """Exact, so that two column blocks of one matrix do not count."""
        outlines = _outline(self._views[name], address), _outline(self._views[other], its_address)
        if np.may_share_memory(*outlines, _OVERLAP_EFFORT):
            raise BadArgument(f"{name} overlaps {other}; give it memory of its own")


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
    if math.gcd(view.pointer, *view.strides) % view.dtype.size:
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


def _bounds(view: View) -> tuple[int, int]:
    """Of its bytes, relative to its address."""
    start, stop = 0, view.dtype.size
    for stride, extent in zip(view.strides, view.shape, strict=True):
        if stride < 0:
            start += stride * (extent - 1)
        else:
            stop += stride * (extent - 1)
    return start, stop


def _outline(view: View, address: int) -> np.ndarray:
    """A NumPy array like `view`. It must never be read."""
    interface = {
        "version": 3,
        "data": (address, True),
        "typestr": f"V{view.dtype.size}",
        "shape": view.shape,
        "strides": view.strides,
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))
