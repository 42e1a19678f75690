"""Packing an attention's arrays and configuration into kernel launches."""

import ctypes
import math
from collections.abc import Callable

from rankpin.kernels.fused_attention.arguments import Arguments
from rankpin.kernels.fused_attention.configuration import Configuration
from rankpin.kernels.fused_attention.schedule import Schedule
from rankpin.kernels.fused_attention.shape import Problem
from rankpin.kernels.runtime.addresses import Address
from rankpin.kernels.runtime.compiler import Source
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.launch import KernelLaunch, load
from rankpin.kernels.runtime.rounding import ceil_div

_SIZES = ("batch", "heads", "kv_heads", "group", "queries", "keys")
_COMBINED_COLUMNS = 4  # by one thread
_NOT_CAUSAL = 2**31 - 1
_SMALLEST_SCALE = 1e-30  # stands in for zero, by which a masked score could not be multiplied


class _Tensor(ctypes.Structure):
    _fields_ = (("data", Address), ("byte_strides", ctypes.c_int64 * 3))


class ProblemParams(ctypes.Structure):
    _fields_ = (
        *((name, _Tensor) for name in ("q", "k", "v", "out")),
        *((name, Address) for name in ("lse", "partials")),
        *((name, ctypes.c_int) for name in _SIZES),
        ("causal_offset", ctypes.c_int),
        ("scale", ctypes.c_float),
        *((name, ctypes.c_int) for name in Schedule._fields),
    )


def sources(configuration: Configuration, problem: Problem, device: Device) -> list[Source]:
    return configuration.sources(problem.dtype, problem.shape.dim)


def scratch_bytes(configuration: Configuration, problem: Problem, device: Device) -> int:
    """For each split of each row: its accumulator, row_max and row_sum, padded to 16 bytes."""
    partials = problem.shape.rows * configuration.splits
    return partials * (4 * problem.shape.dim + 16) if configuration.splits > 1 else 0


def launches(
    configuration: Configuration,
    call: Arguments,
    device: Device,
    partials: int,
    main_params: Callable[[ProblemParams], ctypes.Structure],
) -> list[KernelLaunch]:
    shape = call.shape
    kernels = configuration.sources(call.q.dtype, shape.dim, negative_scale=call.scale < 0)
    main, *combines = (load(source, device) for source in kernels)
    schedule = Schedule.of(shape, configuration, main.resident_blocks)
    problem = ProblemParams(
        *((view.pointer, view.strides[:3]) for view in (call.q, call.k, call.v, call.out)),
        call.lse.pointer if call.lse else 0,
        partials,
        *(getattr(shape, name) for name in _SIZES),
        1 + shape.keys - shape.queries if shape.causal else _NOT_CAUSAL,
        max(abs(call.scale) * math.log2(math.e), _SMALLEST_SCALE),
        *schedule,
    )
    combining_threads = shape.rows * shape.dim // _COMBINED_COLUMNS * configuration.combine_lanes
    return [
        KernelLaunch(main, min(main.resident_blocks, schedule.jobs), main_params(problem)),
        *(
            KernelLaunch(each, ceil_div(combining_threads, each.threads), problem)
            for each in combines
        ),
    ]
