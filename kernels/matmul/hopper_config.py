"""The Hopper kernel's configurations: how each cuts up a problem, and which are legal."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from rankpin.kernels.matmul import split_k
from rankpin.kernels.matmul.params import TileSchedule
from rankpin.kernels.matmul.problem import ROW_BYTES, Major, Problem
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.dtypes import FP8, FP64
from rankpin.kernels.runtime.rounding import ceil_div, round_up

# Tile height: consumer warpgroups, and the most accumulators that each of their threads can hold.
_CONSUMERS = {64: (1, 192), 128: (2, 192), 192: (3, 96), 256: (2, 192)}
_CLUSTERS = ((1, 1), (2, 1), (1, 2), (2, 2), (1, 4), (4, 1))
MERGING_NEIGHBOURS = 8  # clusters
_MAX_STAGES, _MIN_FP64_STAGES = 12, 3
_BARRIER_BYTES = 256
MIN_STREAM_K_SHARE = 4  # k-tiles
_STREAM_K_REGISTERS = 24  # to spare, or the fix-up spills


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
        if self.swapped:
            words.append("swapped")
        if self.stream_k:
            words.append("stream-K")
        if self.splits > 1:
            words.append(f"split {self.splits}")
        return " ".join(words)

    @property
    def consumers(self) -> int:
        return _CONSUMERS[self.tile_m][0]

    @property
    def cluster_blocks(self) -> int:
        return self.cluster_m * self.cluster_n

    @property
    def kernel(self) -> "HopperConfig":
        """With 2 for any number of splits, which one compiled kernel serves."""
        return replace(self, splits=2) if self.splits > 2 else self

    @property
    def unshared_rows(self) -> tuple[int, int]:
        """Of A and of B, that a cluster loads without multicast."""
        a = self.tile_m * self.cluster_m if self.cluster_n == 1 else 0
        return a, self.tile_n * self.cluster_n if self.cluster_m == 1 else 0

    def takes(self, problem: Problem) -> bool:
        """Whether the kernel exists for these types and layouts."""
        if self.swapped and not (problem.aligned_result and problem.result.size == 2):
            return False
        stores_directly = self.stream_k and not problem.aligned_result
        return self.spare_registers(problem) >= (_STREAM_K_REGISTERS if stores_directly else 0)

    def kernel_problem(self, problem: Problem) -> Problem:
        """The problem as the kernel has it, which is how the other methods take it."""
        return problem.transposed if self.swapped else split_k.partial_problem(problem, self.splits)

    def box_columns(self, problem: Problem) -> int:
        return math.gcd(self.tile_n, ROW_BYTES // problem.result.size)

    def boxes(self, problem: Problem) -> int:
        """That each warp stores for a tile."""
        return self.tile_m // self.consumers // 64 * self.tile_n // self.box_columns(problem)

    def loaded_columns(self, problem: Problem) -> int:
        return self.tile_n if problem.b.major is Major.K else round_up(self.tile_n, panel(problem))

    def spare_registers(self, problem: Problem) -> int:
        mmas_m = self.tile_m // self.consumers // 64
        if problem.dtype is FP8:
            mmas_m += 1  # each k-tile has an accumulator of its own, which is then promoted
        return _CONSUMERS[self.tile_m][1] - mmas_m * self.tile_n // 2

    def buffers(self, problem: Problem, device: Device) -> Buffers:
        """As many stages as fit beside the least of store buffers; the rest is for stores."""
        free = device.shared_bytes - _BARRIER_BYTES
        stage_bytes = (self.tile_m + self.loaded_columns(problem)) * ROW_BYTES
        if not problem.aligned_result:
            return Buffers(min(_MAX_STAGES, free // stage_bytes), 0, 0)
        rows = 64 * self.consumers
        box_row_bytes = self.box_columns(problem) * problem.result.size
        stages = min(_MAX_STAGES, (free - rows * min(ROW_BYTES, 2 * box_row_bytes)) // stage_bytes)
        boxes = self.boxes(problem)
        if problem.dtype is FP64:  # a k-tile takes so long that the room is better spent on stores
            stages = max(_MIN_FP64_STAGES, (free - boxes * rows * box_row_bytes) // stage_bytes)
            return Buffers(
                stages, min(boxes, (free - stages * stage_bytes) // (rows * ROW_BYTES)), 0
            )
        buffers = min(boxes, (free - stages * stage_bytes) // (rows * box_row_bytes))
        spare = self.spare_registers(problem)
        holding = 0 if self.stream_k and spare < _STREAM_K_REGISTERS else spare
        return Buffers(stages, buffers, min(boxes - buffers, holding // (box_row_bytes // 8)))

    def grid(self, problem: Problem) -> tuple[int, int]:
        """Rows and columns of clusters' tiles."""
        rows = ceil_div(problem.m, self.tile_m * self.cluster_m)
        return rows, ceil_div(problem.n, self.tile_n * self.cluster_n)

    def schedule(self, problem: Problem, device: Device) -> tuple[TileSchedule, int]:
        """The schedule, and the clusters to launch."""
        resident = device.resident_clusters(self.cluster_blocks)
        rows, columns = self.grid(problem)
        tiles = rows * columns * problem.batch * self.splits
        k_tiles = ceil_div(problem.k_tiles, self.splits)
        raster_along_m = self.rasters_along_m(rows, columns)
        # A square wave loads the least from memory.
        aspect = self.tile_n * self.cluster_n / (self.tile_m * self.cluster_m)
        breadth, square = (
            (columns, resident / aspect) if raster_along_m else (rows, resident * aspect)
        )
        group_size = ceil_div(breadth, max(1, round(breadth / math.sqrt(square))))
        streamed = tiles % resident if self.stream_k else 0
        share = stream_k_share(streamed, k_tiles, resident)
        whole = tiles - streamed
        clusters = max(min(resident, whole), ceil_div(streamed * k_tiles, share))
        order, shares = (rows, columns, group_size, raster_along_m), (whole, streamed, share)
        return TileSchedule(*order, self.splits, k_tiles, problem.k_tiles, *shares), clusters

    def rasters_along_m(self, rows: int, columns: int) -> bool:
        """Neighbouring clusters' loads of one line are merged on their way to L2, unless they are
        multicast. So raster the way in which neighbours have more of the other loads in common."""
        a, b = self.unshared_rows
        down = a * min(MERGING_NEIGHBOURS, rows) + b * ceil_div(MERGING_NEIGHBOURS, rows)
        return (
            a * ceil_div(MERGING_NEIGHBOURS, columns) + b * min(MERGING_NEIGHBOURS, columns) < down
        )


def stream_k_share(tiles: int, k_tiles: int, clusters: int) -> int:
    """The k-tiles that each cluster takes of these tiles'."""
    return min(k_tiles, max(MIN_STREAM_K_SHARE, ceil_div(tiles * k_tiles, clusters)))


def panel(problem: Problem) -> int:
    """M or N indices in a row of an MN-major tile."""
    return ROW_BYTES // problem.dtype.size


def every_kernel() -> Iterator[HopperConfig]:
    for swapped, tile_m, tile_n in itertools.product((False, True), _CONSUMERS, range(16, 257, 16)):
        if swapped and tile_n in _CONSUMERS:
            continue  # its mirror image is not swapped
        for cluster in _CLUSTERS:
            if tile_n % (8 * cluster[0]) == 0:
                yield HopperConfig(tile_m, tile_n, *cluster, swapped)
                if not swapped:
                    yield HopperConfig(tile_m, tile_n, *cluster, splits=2)
                yield HopperConfig(tile_m, tile_n, *cluster, swapped, stream_k=True)
