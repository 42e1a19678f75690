"""The GEMM's back end for sm_90: TMA and wgmma, in every type but fp64."""

import ctypes
import functools
import secrets
from ctypes import c_int, c_uint64

from rankpin.kernels.matmul import hopper_choice
from rankpin.kernels.matmul.hopper_config import Buffers, HopperConfig, panel
from rankpin.kernels.matmul.params import Output, TileSchedule, element_strides
from rankpin.kernels.matmul.problem import ROW_BYTES, Major, Problem
from rankpin.kernels.matmul.product import Product
from rankpin.kernels.runtime.addresses import Address
from rankpin.kernels.runtime.compiler import Source, template
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.dtypes import FP64
from rankpin.kernels.runtime.launch import KernelLaunch, load
from rankpin.kernels.runtime.tensor_map import TensorMap, tensor_map
from rankpin.kernels.runtime.views import View

HEADER = "gemm/sm90_gemm.cuh"

best, ranked, choosable = hopper_choice.best, hopper_choice.ranked, hopper_choice.choosable

_REMEMBERED_KERNELS = 4096
_TOKEN = secrets.randbits(64) | 1
# Prefetching more than four k-tiles delays the first product, unless memory sets the pace anyway.
_PREFETCH_K_TILES, _MEMORY_BOUND_PREFETCH_K_TILES = 4, 10
_MEMORY_BOUND_REUSE = 128  # products that an element enters into


class _OperandMaps(ctypes.Structure):
    _fields_ = (("whole", TensorMap), ("edge", TensorMap))


class _StreamKWorkspace(ctypes.Structure):
    _fields_ = (("partials", Address), ("flags", Address), ("token", c_uint64))


class _Params(ctypes.Structure):
    _fields_ = (
        ("a", _OperandMaps),
        ("b", _OperandMaps),
        ("output_map", TensorMap),
        ("output", Output),
        ("schedule", TileSchedule),
        ("stream_k", _StreamKWorkspace),
        ("evict_a_first", c_int),
        ("evict_b_first", c_int),
        ("prefetch_k_tiles", c_int),
    )


def serves(problem: Problem, device: Device) -> bool:
    return device.capability == 90 and problem.dtype is not FP64


def sources(config: HopperConfig, problem: Problem, device: Device) -> list[Source]:
    return [_instantiate(config, problem.kind, device)[0]]


@functools.lru_cache(maxsize=_REMEMBERED_KERNELS)
def _instantiate(config: HopperConfig, kind: Problem, device: Device) -> tuple[Source, Buffers]:
    kind = config.kernel_problem(kind)
    buffers = config.buffers(kind, device)
    kernel = template(
        "gemm::Sm90Gemm",
        *(kind.dtype.name, kind.result.name, kind.a.major, kind.b.major),
        *(config.tile_m, config.tile_n, config.consumers, config.cluster_m, config.cluster_n),
        *buffers,
        *(config.swapped, config.stream_k, kind.has_beta),
    )
    return Source("rankpin_sm90_gemm", HEADER, kernel), buffers


def scratch_bytes(config: HopperConfig, problem: Problem, device: Device) -> int:
    """For stream-K: a tile of partial sums for each SM, then a flag for each consumer warp."""
    flag_bytes = 4 * config.consumers * ctypes.sizeof(c_uint64)
    return (
        _partial_bytes(config, problem, device) + device.sms * flag_bytes if config.stream_k else 0
    )


def _partial_bytes(config: HopperConfig, problem: Problem, device: Device) -> int:
    return device.sms * config.tile_m * config.tile_n * problem.accumulator.size


def launches(
    config: HopperConfig, problem: Problem, product: Product, device: Device, scratch: int
) -> list[KernelLaunch]:
    source, buffers = _instantiate(config, problem.kind, device)
    problem = config.kernel_problem(problem)
    schedule, clusters = config.schedule(problem, device)
    params = _Params(schedule=schedule)
    if buffers.store_buffers:
        params.output_map = _result_map(config, product.out, problem)
    if config.swapped:
        product = product.transposed()
    params.a = _operand_maps(product.a, problem, problem.a.major, config.tile_m, config.cluster_n)
    params.b = _operand_maps(product.b, problem, problem.b.major, config.tile_n, config.cluster_m)
    params.output = Output.of(product)
    if config.stream_k:
        params.stream_k = scratch, scratch + _partial_bytes(config, problem, device), _TOKEN
    hints = _cache_hints(problem, schedule, clusters, device)
    params.evict_a_first, params.evict_b_first, params.prefetch_k_tiles = hints
    return [KernelLaunch(load(source, device), clusters * config.cluster_blocks, params)]


def _cache_hints(
    problem: Problem, schedule: TileSchedule, clusters: int, device: Device
) -> tuple[bool, bool, int]:
    """Whether L2 should evict A and B first, as it should what no later wave will read; and how
    many k-tiles to prefetch."""
    one_wave = schedule.data_parallel_tiles + schedule.stream_k_tiles <= clusters
    streams = one_wave and (problem.operand_bytes > device.l2_bytes / 2 or schedule.splits > 1)
    memory_bound = problem.m * problem.n <= _MEMORY_BOUND_REUSE * (problem.m + problem.n)
    return (
        streams or schedule.tiles_n == 1,
        streams or schedule.tiles_m == 1,
        _MEMORY_BOUND_PREFETCH_K_TILES if memory_bound else _PREFETCH_K_TILES,
    )


def _operand_maps(
    view: View, problem: Problem, major: Major, extent: int, sharers: int
) -> _OperandMaps:
    batch, count, k = view.shape
    batch_stride, index_stride, k_stride = element_strides(view)
    depth = ROW_BYTES // view.dtype.size
    start = problem.dtype, view.pointer
    if major is Major.MN:
        box = panel(problem), depth // sharers
        return _OperandMaps(tensor_map(*start, (count, k, batch), (k_stride, batch_stride), box))
    part = extent // sharers
    layout = *start, (k, count, batch), (index_stride, batch_stride)
    maps = _OperandMaps(tensor_map(*layout, (depth, part)))
    if count % part:
        maps.edge = tensor_map(*layout, (depth, count % part))
    return maps


def _result_map(config: HopperConfig, out: View, problem: Problem) -> TensorMap:
    columns = config.box_columns(problem)
    box = (64, columns) if config.swapped else (columns, 16)
    return tensor_map(out.dtype, out.pointer, out.shape[::-1], element_strides(out)[1::-1], box)
