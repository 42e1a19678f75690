"""The Hopper kernel's configurations, and how to launch one."""

import ctypes
import functools
import itertools
import math
import secrets
from collections.abc import Iterator
from ctypes import c_int, c_uint64
from dataclasses import dataclass
from typing import NamedTuple

from rankpin.kernels.dtypes import FP8
from rankpin.kernels.matmul import split_k
from rankpin.kernels.matmul.params import Output, Schedule, element_strides
from rankpin.kernels.matmul.problem import ROW_BYTES, Major, Problem, ceil_div, round_up
from rankpin.kernels.matmul.product import Product
from rankpin.kernels.runtime.compiler import Source, template
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.launch import Launch, load
from rankpin.kernels.runtime.tensor_map import TensorMap, tensor_map
from rankpin.kernels.runtime.views import View

HEADER = "gemm/sm90_gemm.cuh"

# Tile height: consumer warpgroups, and the most accumulators that each of their threads can hold.
_CONSUMERS = {64: (1, 192), 128: (2, 192), 192: (3, 96), 256: (2, 192)}
_CLUSTERS = ((1, 1), (2, 1), (1, 2), (2, 2), (1, 4), (4, 1))
_MAX_STAGES = 12
_BARRIER_BYTES = 256
_PANEL = 64  # M or N indices in a row of an MN-major tile
_MIN_STREAMED_STEPS = 4
_TOKEN = secrets.randbits(64) | 1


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
        ("evict_a", c_int),
        ("evict_b", c_int),
        ("prefetch_steps", c_int),
        ("zigzag", c_int),
    )


class Buffers(NamedTuple):
    stages: int
    store_buffers: int  # a warp; none if the result is stored directly
    held_boxes: int


@dataclass(frozen=True)
class HopperConfig:
    tile_m: int
    tile_n: int
    cluster_m: int = 1
    cluster_n: int = 1
    splits: int = 1
    stream_k: bool = False

    def __str__(self) -> str:
        split = f" split {self.splits}" * (self.splits > 1) + " stream-K" * self.stream_k
        return f"{self.tile_m}x{self.tile_n} cluster {self.cluster_m}x{self.cluster_n}{split}"

    @property
    def consumers(self) -> int:
        return _CONSUMERS[self.tile_m][0]

    @property
    def cluster_blocks(self) -> int:
        return self.cluster_m * self.cluster_n

    def box_columns(self, problem: Problem) -> int:
        return math.gcd(self.tile_n, ROW_BYTES // problem.result.size)

    def loaded_columns(self, problem: Problem) -> int:
        return self.tile_n if problem.b.major is Major.K else round_up(self.tile_n, _PANEL)

    def spare_registers(self, problem: Problem) -> int:
        strips = self.tile_m // self.consumers // 64 + (problem.dtype is FP8)
        return _CONSUMERS[self.tile_m][1] - strips * self.tile_n // 2

    def buffers(self, problem: Problem, device: Device) -> Buffers:
        """As many stages as fit beside 16 rows of store buffer a warp; the rest is for stores."""
        room = device.shared_bytes - _BARRIER_BYTES
        stage_bytes = (self.tile_m + self.loaded_columns(problem)) * ROW_BYTES
        if not problem.aligned_result:
            return Buffers(min(_MAX_STAGES, room // stage_bytes), 0, 0)
        rows = 64 * self.consumers
        stages = min(_MAX_STAGES, (room - rows * ROW_BYTES) // stage_bytes)
        boxes = self.tile_m // rows * self.tile_n // self.box_columns(problem)
        box_row_bytes = self.box_columns(problem) * problem.result.size
        buffers = min(boxes, (room - stages * stage_bytes) // (rows * box_row_bytes))
        box_registers = box_row_bytes // 8
        held = min(boxes - buffers, self.spare_registers(problem) // box_registers)
        return Buffers(stages, buffers, held)

    def grid(self, problem: Problem) -> tuple[int, int]:
        """Rows and columns of clusters' tiles."""
        rows = ceil_div(problem.m, self.tile_m * self.cluster_m)
        return rows, ceil_div(problem.n, self.tile_n * self.cluster_n)

    def schedule(self, problem: Problem, room: int) -> tuple[Schedule, int]:
        """The schedule and the clusters to launch, on a GPU with `room` for so many."""
        rows, columns = self.grid(problem)
        units = rows * columns * problem.batch * self.splits
        steps = ceil_div(problem.steps, self.splits)
        # A square wave loads the least from memory.
        aspect = self.tile_n * self.cluster_n / (self.tile_m * self.cluster_m)
        band = ceil_div(rows, max(1, round(rows / math.sqrt(room * aspect))))
        streamed = units % room if self.stream_k else 0
        share = min(steps, max(_MIN_STREAMED_STEPS, ceil_div(streamed * steps, room)))
        whole = units - streamed
        clusters = max(min(room, whole), ceil_div(streamed * steps, share))
        shares = whole, streamed, share
        return Schedule(rows, columns, band, self.splits, steps, problem.steps, *shares), clusters

    def source(self, problem: Problem, device: Device) -> Source:
        kernel = template(
            "gemm::Sm90Gemm",
            *(problem.dtype.name, problem.result.name, problem.a.major, problem.b.major),
            *(self.tile_m, self.tile_n, self.consumers, self.cluster_m, self.cluster_n),
            *self.buffers(problem, device),
            *(self.stream_k, problem.blends, self.x),
        )
        return Source("rankpin_sm90_gemm", HEADER, kernel)

    def scratch_bytes(self, device: Device) -> int:
        flag_bytes = 4 * self.consumers * ctypes.sizeof(c_uint64)
        return self._handover_bytes(device) + device.sms * flag_bytes if self.stream_k else 0

    def _handover_bytes(self, device: Device) -> int:
        return device.sms * self.tile_m * self.tile_n * 4

    def hints(self, problem: Problem) -> tuple[int, ...]:
        return 0, 0, 0, 0

    x = 0

    promotion = 128

    def launch(
        self, product: Product, problem: Problem, device: Device, stream: int, scratch: int
    ) -> Launch:
        kernel = load(self.source(problem, device), device)
        schedule, clusters = self.schedule(problem, device.room_for(self.cluster_blocks))
        out = product.out
        params = _Params(
            _operand_maps(
                product.a, problem, problem.a.major, self.tile_m, self.cluster_n, self.promotion
            ),
            _operand_maps(
                product.b, problem, problem.b.major, self.tile_n, self.cluster_m, self.promotion
            ),
            _result_map(out, self.box_columns(problem)) if problem.aligned_result else TensorMap(),
            Output.of(product),
            schedule,
            _Handover(scratch, scratch + self._handover_bytes(device), _TOKEN),
            *self.hints(problem),
        )
        return Launch(kernel, clusters * self.cluster_blocks, stream, params)


def _operand_maps(
    view: View, problem: Problem, major: Major, extent: int, sharers: int, promotion: int
) -> _OperandMaps:
    batch, count, k = view.shape
    batch_stride, index_stride, k_stride = element_strides(view)
    depth = ROW_BYTES // view.dtype.size
    encode = functools.partial(tensor_map, problem.dtype, view.pointer, l2_promotion=promotion)
    if major is Major.MN:
        box = _PANEL, depth // sharers
        return _OperandMaps(encode((count, k, batch), (k_stride, batch_stride), box))
    part = extent // sharers
    layout = (k, count, batch), (index_stride, batch_stride)
    return _OperandMaps(*(encode(*layout, (depth, rows)) for rows in (part, count % part or part)))


def _result_map(out: View, box_columns: int) -> ctypes.Array[c_uint64]:
    strides = element_strides(out)[1::-1]
    return tensor_map(out.dtype, out.pointer, out.shape[::-1], strides, (box_columns, 16))


def configurations(problem: Problem, device: Device) -> Iterator[HopperConfig]:
    for tile_m, tile_n in itertools.product(_CONSUMERS, range(16, 257, 16)):
        oversize = tile_m >= problem.m + 64 or tile_n >= problem.n + 16
        if oversize or HopperConfig(tile_m, tile_n).spare_registers(problem) < 0:
            continue
        for cluster_m, cluster_n in _CLUSTERS:
            idle = (cluster_m - 1) * tile_m >= problem.m or (cluster_n - 1) * tile_n >= problem.n
            if idle or tile_n % (8 * cluster_m):
                continue
            shape = (tile_m, tile_n, cluster_m, cluster_n)
            units = problem.batch * math.prod(HopperConfig(*shape).grid(problem))
            room = device.room_for(cluster_m * cluster_n)
            for splits in split_k.useful_splits(problem, units, room):
                yield HopperConfig(*shape, splits)
            if units % room and problem.steps >= 2 * _MIN_STREAMED_STEPS:
                yield HopperConfig(*shape, stream_k=True)
