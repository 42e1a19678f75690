"""The Hopper kernel's configurations: how each cuts up a problem, and which are legal."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from rankpin.kernels.dtypes import FP8
from rankpin.kernels.matmul import split_k
from rankpin.kernels.matmul.params import Schedule
from rankpin.kernels.matmul.problem import ROW_BYTES, Major, Problem
from rankpin.kernels.rounding import ceil_div, round_up
from rankpin.kernels.runtime.compiler import Source, template
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.validate import MAX_EXTENT

HEADER = "gemm/sm90_gemm.cuh"
PANEL = 64  # M or N indices in a row of an MN-major tile

# Tile height: consumer warpgroups, and the most accumulators that each of their threads can hold.
_CONSUMERS = {64: (1, 192), 128: (2, 192), 192: (3, 96), 256: (2, 192)}
_CLUSTERS = ((1, 1), (2, 1), (1, 2), (2, 2), (1, 4), (4, 1))
_NEIGHBOURS = 8  # clusters
_MAX_STAGES = 12
_BARRIER_BYTES = 256
_MIN_STREAMED_STEPS = 4
_STREAM_K_REGISTERS = 24  # to spare, or handing sums over spills


class Buffers(NamedTuple):
    stages: int
    store_buffers: int  # a warp; none if the result is stored directly
    held_boxes: int


@dataclass(frozen=True)
class HopperConfig:
    """wgmma fixes a tile's height to multiples of 64 and leaves its width nearly free. `swapped`
    computes the transposed product, which gives that freedom to M instead of N."""

    tile_m: int
    tile_n: int
    cluster_m: int = 1
    cluster_n: int = 1
    swapped: bool = False
    splits: int = 1
    stream_k: bool = False

    def __str__(self) -> str:
        words = [f"{self.tile_m}x{self.tile_n} cluster {self.cluster_m}x{self.cluster_n}"]
        words += ["swapped"] * self.swapped + ["stream-K"] * self.stream_k
        return " ".join(words + [f"split {self.splits}"] * (self.splits > 1))

    @property
    def consumers(self) -> int:
        return _CONSUMERS[self.tile_m][0]

    @property
    def cluster_blocks(self) -> int:
        return self.cluster_m * self.cluster_n

    def seen(self, problem: Problem) -> Problem:
        """The problem as the kernel has it, which is how the other methods take it."""
        return problem.transposed if self.swapped else split_k.first_half(problem, self.splits)

    def box_columns(self, problem: Problem) -> int:
        return math.gcd(self.tile_n, ROW_BYTES // problem.result.size)

    def boxes(self, problem: Problem) -> int:
        """That each warp stores for a tile."""
        return self.tile_m // self.consumers // 64 * self.tile_n // self.box_columns(problem)

    def loaded_columns(self, problem: Problem) -> int:
        return self.tile_n if problem.b.major is Major.K else round_up(self.tile_n, PANEL)

    def spare_registers(self, problem: Problem) -> int:
        strips = self.tile_m // self.consumers // 64 + (problem.dtype is FP8)
        return _CONSUMERS[self.tile_m][1] - strips * self.tile_n // 2

    def buffers(self, problem: Problem, device: Device) -> Buffers:
        """As many stages as fit beside the least of store buffers; the rest is for stores."""
        room = device.shared_bytes - _BARRIER_BYTES
        stage_bytes = (self.tile_m + self.loaded_columns(problem)) * ROW_BYTES
        if not problem.aligned_result:
            return Buffers(min(_MAX_STAGES, room // stage_bytes), 0, 0)
        rows = 64 * self.consumers
        box_row_bytes = self.box_columns(problem) * problem.result.size
        stages = min(_MAX_STAGES, (room - rows * min(ROW_BYTES, 2 * box_row_bytes)) // stage_bytes)
        boxes = self.boxes(problem)
        buffers = min(boxes, (room - stages * stage_bytes) // (rows * box_row_bytes))
        spare = self.spare_registers(problem)
        holding = 0 if self.stream_k and spare < _STREAM_K_REGISTERS else spare
        return Buffers(stages, buffers, min(boxes - buffers, holding // (box_row_bytes // 8)))

    def grid(self, problem: Problem) -> tuple[int, int]:
        """Rows and columns of clusters' tiles."""
        rows = ceil_div(problem.m, self.tile_m * self.cluster_m)
        return rows, ceil_div(problem.n, self.tile_n * self.cluster_n)

    def schedule(self, problem: Problem, device: Device) -> tuple[Schedule, int]:
        """The schedule, and the clusters to launch."""
        room = device.room_for(self.cluster_blocks)
        rows, columns = self.grid(problem)
        units = rows * columns * problem.batch * self.splits
        steps = ceil_div(problem.steps, self.splits)
        sideways = self.walks_sideways(rows, columns)
        # A square wave loads the least from memory.
        aspect = self.tile_n * self.cluster_n / (self.tile_m * self.cluster_m)
        breadth, square = (columns, room / aspect) if sideways else (rows, room * aspect)
        band = ceil_div(breadth, max(1, round(breadth / math.sqrt(square))))
        streamed = units % room if self.stream_k else 0
        share = min(steps, max(_MIN_STREAMED_STEPS, ceil_div(streamed * steps, room)))
        whole = units - streamed
        clusters = max(min(room, whole), ceil_div(streamed * steps, share))
        order, shares = (rows, columns, band, sideways), (whole, streamed, share)
        return Schedule(*order, self.splits, steps, problem.steps, *shares), clusters

    def walks_sideways(self, rows: int, columns: int) -> bool:
        """Neighbouring clusters' loads of one line are merged on their way to L2, unless they are
        multicast. So walk the way in which neighbours have more of the other loads in common."""
        a = self.tile_m * self.cluster_m * (self.cluster_n == 1)
        b = self.tile_n * self.cluster_n * (self.cluster_m == 1)
        down = a * min(_NEIGHBOURS, rows) + b * ceil_div(_NEIGHBOURS, rows)
        return a * ceil_div(_NEIGHBOURS, columns) + b * min(_NEIGHBOURS, columns) < down

    def source(self, problem: Problem, device: Device) -> Source:
        kernel = template(
            "gemm::Sm90Gemm",
            *(problem.dtype.name, problem.result.name, problem.a.major, problem.b.major),
            *(self.tile_m, self.tile_n, self.consumers, self.cluster_m, self.cluster_n),
            *self.buffers(problem, device),
            *(self.swapped, self.stream_k, problem.blends),
        )
        return Source("rankpin_sm90_gemm", HEADER, kernel)


def configurations(problem: Problem, device: Device) -> Iterator[HopperConfig]:
    for plain in _tilings(problem, swapped=False):
        yield from _schedules(plain, problem, device)
    if problem.aligned_result and problem.result.size == 2:
        for swapped in _tilings(problem.transposed, swapped=True):
            yield from _schedules(swapped, problem.transposed, device)


def _tilings(problem: Problem, swapped: bool) -> Iterator[HopperConfig]:
    for tile_m, tile_n in itertools.product(_CONSUMERS, range(16, 257, 16)):
        oversize = tile_m >= problem.m + 64 or tile_n >= problem.n + 16
        has_mirror = swapped and tile_n in _CONSUMERS
        if oversize or has_mirror or HopperConfig(tile_m, tile_n).spare_registers(problem) < 0:
            continue
        for cluster_m, cluster_n in _CLUSTERS:
            idle = (cluster_m - 1) * tile_m >= problem.m or (cluster_n - 1) * tile_n >= problem.n
            if not idle and tile_n % (8 * cluster_m) == 0:
                yield HopperConfig(tile_m, tile_n, cluster_m, cluster_n, swapped)


def _schedules(tiling: HopperConfig, problem: Problem, device: Device) -> Iterator[HopperConfig]:
    shape = tiling.tile_m, tiling.tile_n, tiling.cluster_m, tiling.cluster_n, tiling.swapped
    units = problem.batch * math.prod(tiling.grid(problem))
    room = device.room_for(tiling.cluster_blocks)
    if units > MAX_EXTENT:
        return
    yield tiling
    if not tiling.swapped and 2 * units <= room:
        for splits in split_k.useful_splits(problem, units, room)[1:]:
            yield HopperConfig(*shape, splits)
    fits = problem.aligned_result or tiling.spare_registers(problem) >= _STREAM_K_REGISTERS
    shortens = 0 < ceil_div(units % room * problem.steps, room) < problem.steps
    if fits and shortens and problem.steps >= 2 * _MIN_STREAMED_STEPS:
        yield HopperConfig(*shape, stream_k=True)
