"""Packing an attention's arrays and configuration into kernel launches."""

import ctypes
import functools
import math

from rankpin.kernels.fused_attention.arguments import Arguments
from rankpin.kernels.fused_attention.configuration import Configuration
from rankpin.kernels.fused_attention.schedule import Schedule
from rankpin.kernels.fused_attention.shape import Shape
from rankpin.kernels.rounding import ceil_div
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.launch import Launch, load
from rankpin.kernels.runtime.routine import Routine
from rankpin.kernels.runtime.tensor_map import TensorMap, tensor_map
from rankpin.kernels.runtime.views import View

_SIZES = ("batch", "heads", "kv_heads", "group", "queries", "keys")
_PANEL_COLUMNS = 64
_CONSUMER_ROWS = 64
_MERGED_COLUMNS = 4  # by one thread
_UNLIMITED_REACH = 2**31 - 1
_SMALLEST_SCALE = 1e-30  # stands in for zero, by which a masked score could not be multiplied


class _Problem(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64 * 4) for name in ("q", "k", "v", "out")),
        *((name, ctypes.c_uint64) for name in ("lse", "partials")),
        *((name, ctypes.c_int) for name in _SIZES),
        ("reach", ctypes.c_int),
        ("scale", ctypes.c_float),
        *((name, ctypes.c_int) for name in Schedule._fields),
    )


class _Sm90Params(ctypes.Structure):
    _fields_ = (("q", TensorMap), ("k", TensorMap), ("v", TensorMap), ("problem", _Problem))


def scratch_bytes(shape: Shape, configuration: Configuration) -> int:
    """For each split of each row: its sums, peak and total, padded to 16 bytes."""
    partials = shape.rows * configuration.splits
    return partials * (4 * shape.dim + 16) if configuration.splits > 1 else 0


def prepare(call: Arguments, configuration: Configuration, device: Device, stream: int) -> Routine:
    launches_at = functools.partial(_launches, call, configuration, device)
    return Routine(launches_at, scratch_bytes(call.shape, configuration), stream)


def _launches(
    call: Arguments, configuration: Configuration, device: Device, partials: int
) -> list[Launch]:
    shape = call.shape
    sources = configuration.sources(call.q.dtype, shape.dim, negated=call.scale < 0)
    main, *merges = (load(source, device) for source in sources)
    schedule = Schedule.of(shape, configuration, main.resident_blocks)
    problem = _Problem(
        *((view.pointer, *view.strides[:3]) for view in (call.q, call.k, call.v, call.out)),
        call.lse.pointer if call.lse else 0,
        partials,
        *(getattr(shape, name) for name in _SIZES),
        1 + shape.keys - shape.queries if shape.causal else _UNLIMITED_REACH,
        max(abs(call.scale) * math.log2(math.e), _SMALLEST_SCALE),
        *schedule,
    )
    params = problem if configuration.portable else _sm90_params(call, configuration, problem)
    merging_threads = shape.rows * shape.dim // _MERGED_COLUMNS * configuration.merge_ways
    return [
        Launch(main, min(main.resident_blocks, schedule.jobs), params),
        *(Launch(each, ceil_div(merging_threads, each.threads), problem) for each in merges),
    ]


def _sm90_params(call: Arguments, configuration: Configuration, problem: _Problem) -> _Sm90Params:
    pack, keys = configuration.pack, configuration.keys
    return _Sm90Params(
        _map(call.q, axes=(1, 2, 0), box=(pack, _CONSUMER_ROWS // pack)),
        _map(call.k, axes=(2, 1, 0), box=(keys,)),
        _map(call.v, axes=(2, 1, 0), box=(keys,)),
        problem,
    )


def _map(view: View, axes: tuple[int, ...], box: tuple[int, ...]) -> ctypes.Array[ctypes.c_uint64]:
    """`axes` are those that follow the head dim."""
    extents = [view.shape[axis] for axis in (3, *axes)]
    strides = [view.strides[axis] // view.dtype.size for axis in axes]
    return tensor_map(view.dtype, view.pointer, extents, strides, (_PANEL_COLUMNS, *box))
