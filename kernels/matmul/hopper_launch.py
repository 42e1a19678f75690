"""Packing the Hopper kernel's arguments."""

import ctypes
import secrets
from ctypes import c_int, c_uint64

from rankpin.kernels.matmul.hopper import PANEL, HopperConfig
from rankpin.kernels.matmul.params import Output, Schedule, element_strides
from rankpin.kernels.matmul.problem import ROW_BYTES, Major, Problem
from rankpin.kernels.matmul.product import Product
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.launch import Launch, load
from rankpin.kernels.runtime.tensor_map import TensorMap, tensor_map
from rankpin.kernels.runtime.views import View

_TOKEN = secrets.randbits(64) | 1
# Prefetching more than four steps delays the first product, unless memory sets the pace anyway.
_PREFETCH_STEPS, _MEMORY_BOUND_PREFETCH_STEPS = 4, 10
_MEMORY_BOUND_REUSE = 128  # products that an element enters into


class _OperandMaps(ctypes.Structure):
    _fields_ = (("whole", TensorMap), ("edge", TensorMap))


class _Handover(ctypes.Structure):
    _fields_ = (("sums", c_uint64), ("flags", c_uint64), ("token", c_uint64))


class _Params(ctypes.Structure):
    _fields_ = (
        ("a", _OperandMaps),
        ("b", _OperandMaps),
        ("staged_output", TensorMap),
        ("output", Output),
        ("schedule", Schedule),
        ("handover", _Handover),
        ("evict_a_first", c_int),
        ("evict_b_first", c_int),
        ("prefetch_steps", c_int),
    )


def scratch_bytes(config: HopperConfig, device: Device) -> int:
    """For stream-K: a tile of sums for each SM, then a flag for each of its consumer warps."""
    flag_bytes = 4 * config.consumers * ctypes.sizeof(c_uint64)
    return _sums_bytes(config, device) + device.sms * flag_bytes if config.stream_k else 0


def _sums_bytes(config: HopperConfig, device: Device) -> int:
    return device.sms * config.tile_m * config.tile_n * 4


def launch(
    config: HopperConfig, product: Product, problem: Problem, device: Device, scratch: int
) -> Launch:
    schedule, clusters = config.schedule(problem, device)
    result_map = _result_map(config, product.out, problem) if problem.aligned_result else None
    a, b = (product.b, product.a) if config.swapped else (product.a, product.b)
    params = _Params(
        _operand_maps(a, problem, problem.a.major, config.tile_m, config.cluster_n),
        _operand_maps(b, problem, problem.b.major, config.tile_n, config.cluster_m),
        result_map or TensorMap(),
        Output.of(product.transposed() if config.swapped else product),
        schedule,
        _Handover(scratch, scratch + _sums_bytes(config, device), _TOKEN),
        *_cache_hints(problem, schedule, clusters, device),
    )
    kernel = load(config.source(problem, device), device)
    return Launch(kernel, clusters * config.cluster_blocks, params)


def _cache_hints(
    problem: Problem, schedule: Schedule, clusters: int, device: Device
) -> tuple[bool, bool, int]:
    """Whether L2 should evict A and B first, as it should what no later wave will read; and how
    many steps to prefetch."""
    one_wave = schedule.whole_units + schedule.streamed_units <= clusters
    streams = one_wave and (problem.operand_bytes > device.l2_bytes / 2 or schedule.splits > 1)
    memory_bound = problem.m * problem.n <= _MEMORY_BOUND_REUSE * (problem.m + problem.n)
    return (
        streams or schedule.columns == 1,
        streams or schedule.rows == 1,
        _MEMORY_BOUND_PREFETCH_STEPS if memory_bound else _PREFETCH_STEPS,
    )


def _operand_maps(
    view: View, problem: Problem, major: Major, extent: int, sharers: int
) -> _OperandMaps:
    batch, count, k = view.shape
    batch_stride, index_stride, k_stride = element_strides(view)
    depth = ROW_BYTES // view.dtype.size
    start = problem.dtype, view.pointer
    if major is Major.MN:
        box = PANEL, depth // sharers
        return _OperandMaps(tensor_map(*start, (count, k, batch), (k_stride, batch_stride), box))
    part = extent // sharers
    layout = *start, (k, count, batch), (index_stride, batch_stride)
    whole, edge = (tensor_map(*layout, (depth, rows)) for rows in (part, count % part or part))
    return _OperandMaps(whole, edge)


def _result_map(config: HopperConfig, out: View, problem: Problem) -> ctypes.Array[c_uint64]:
    columns = config.box_columns(problem)
    box = (64, columns) if config.swapped else (columns, 16)
    return tensor_map(out.dtype, out.pointer, out.shape[::-1], element_strides(out)[1::-1], box)
