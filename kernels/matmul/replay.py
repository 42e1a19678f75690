"""`TileScheduler` of cuda/gemm/schedule.cuh, on the CPU."""

import itertools
from collections.abc import Iterator

from rankpin.kernels.matmul.hopper_config import HopperConfig
from rankpin.kernels.matmul.params import TileSchedule
from rankpin.kernels.matmul.portable import PortableConfig
from rankpin.kernels.matmul.problem import Problem
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.replay import Piece, ScheduleReplay, check_size
from rankpin.kernels.runtime.rounding import ceil_div


def replay(
    config: HopperConfig | PortableConfig, problem: Problem, device: Device
) -> ScheduleReplay:
    """Rows and columns are the kernel's, so a swapped configuration shows the transpose."""
    problem = config.kernel_problem(problem)
    rows, columns = ceil_div(problem.m, config.tile_m), ceil_div(problem.n, config.tile_n)
    check_size(problem.batch * rows * columns)
    tiles = itertools.product(range(problem.batch), range(rows), range(columns))
    required = dict.fromkeys(tiles, range(problem.k_tiles))

    schedule, clusters = config.schedule(problem, device)
    cluster_m, cluster_n = config.cluster_m, config.cluster_n
    pieces = []
    for cluster, rank in itertools.product(range(clusters), range(cluster_m * cluster_n)):
        block = cluster * cluster_m * cluster_n + rank
        for tile, first, k_tiles in work_tiles(schedule, cluster, clusters):
            matrix, row, column = locate(schedule, tile)
            row, column = row * cluster_m + rank % cluster_m, column * cluster_n + rank // cluster_m
            if row < rows and column < columns:  # a cluster may overhang the matrix
                pieces.append(Piece(block, matrix // schedule.splits, row, column, first, k_tiles))
    return ScheduleReplay(str(config), required, pieces)


def locate(schedule: TileSchedule, tile: int) -> tuple[int, int, int]:
    """The matrix, row and column of a cluster's tile."""
    grouped, swept = schedule.tiles_m, schedule.tiles_n
    if schedule.raster_along_m:
        grouped, swept = swept, grouped
    matrix, in_matrix = divmod(tile, grouped * swept)
    group, in_group = divmod(in_matrix, schedule.group_size * swept)
    start = group * schedule.group_size
    along, across = divmod(in_group, min(schedule.group_size, grouped - start))
    if group % 2:
        along = swept - 1 - along
    across += start
    return (matrix, along, across) if schedule.raster_along_m else (matrix, across, along)


def work_tiles(
    schedule: TileSchedule, cluster: int, clusters: int
) -> Iterator[tuple[int, int, int]]:
    """A cluster's tiles in order, each with its first k-tile and their count."""
    k_tiles = schedule.k_tiles
    for tile in range(cluster, schedule.data_parallel_tiles, clusters):
        first = tile // (schedule.tiles_m * schedule.tiles_n) % schedule.splits * k_tiles
        yield tile, first, min(k_tiles, schedule.total_k_tiles - first)
    begin = cluster * schedule.k_tiles_per_cluster
    end = min(begin + schedule.k_tiles_per_cluster, schedule.stream_k_tiles * k_tiles)
    while end > begin:
        tile = (end - 1) // k_tiles
        start = max(begin, tile * k_tiles)
        yield schedule.data_parallel_tiles + tile, start - tile * k_tiles, end - start
        end = start
