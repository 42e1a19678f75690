"""What Hopper configurations ask of the GPU, counted without any notion of time.

Every feature is an array with an entry for each row of a `ConfigTable`, so that ranking them
takes no loop. Those marked "A, B" have a first axis for the kernel's two
operands. A line is a cache line of 128 bytes.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rankpin.kernels.matmul import split_k
from rankpin.kernels.matmul.hopper_config import (
    MERGING_NEIGHBOURS,
    MIN_STREAM_K_SHARE,
    HopperConfig,
    panel,
)
from rankpin.kernels.matmul.problem import ROW_BYTES, Major, Problem
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.dtypes import FP8
from rankpin.kernels.runtime.rounding import round_up
from rankpin.kernels.runtime.validate import MAX_EXTENT

Array = Any


class ConfigTable(NamedTuple):
    """What follows from a configuration, types and layouts, whatever the sizes."""

    is_callers_m: Array  # A, B: or else its rows are the caller's N
    min_extent: Array  # A, B: below which the configuration is not worth trying
    cluster_tile: Array  # A, B
    loaded_tile: Array  # A, B: rows that one SM loads
    square_wave: Array  # A, B: tiles along each side of a square wave
    unshared_tile: Array  # A, B: rows of a cluster that are not multicast
    min_lines: Array  # A, B: that a k-tile takes, however few rows there are
    lines_per_row: Array  # A, B
    misaligned_share: Array  # A, B: of rows, which start within a line
    multicast_blocks: Array  # A, B
    mmas_m: Array  # of 64 rows
    tile_n: Array
    promotes: Array  # as fp8 does
    stages: Array
    cluster_blocks: Array
    resident_clusters: Array
    sms: Array
    l2_bytes: Array
    dram_bytes_per_ns: Array
    stream_k: Array
    split_clusters: Array  # that split-K is to fill; 0 without it
    swapped: Array
    stores_directly: Array  # without TMA
    result_size: Array
    boxes: Array
    box_requests_per_line: Array
    unbuffered_share: Array  # of the stores, which must wait for earlier ones


class Work(NamedTuple):
    """What follows from the sizes too."""

    legal: Array
    splits: Array
    k_tiles: Array  # of one tile
    full_waves: Array
    tail_clusters: Array  # at work after the full waves
    tail_k_tiles: Array
    launched_clusters: Array
    stagger: Array  # k-tiles between neighbouring stream-K clusters' places along K
    lines: Array  # A, B: into a cluster, in a k-tile
    sm_lines: Array  # into one SM
    requests_per_line: Array  # A, B: from one cluster, since very short rows share a line
    tiles: Array  # A, B
    distinct_tiles: Array  # A, B: in the first wave
    is_fast: Array  # A, B: its tile changes from one cluster to the next
    operand_bytes: Array  # A, B
    result_lines: Array
    tile_lines: Array
    misaligned_store_share: Array


def table_of(
    rows: Sequence[tuple[HopperConfig, float]], kind: Problem, device: Device
) -> ConfigTable:
    """Each row is a configuration, and the share of the GPU that split-K is to fill with it."""
    columns = zip(*(_row(config, fill, kind, device) for config, fill in rows), strict=True)
    return ConfigTable(*(np.array(column, float).T.copy() for column in columns))


def _row(config: HopperConfig, split_fill: float, kind: Problem, device: Device) -> ConfigTable:
    kind = config.kernel_problem(kind)
    tiles, spans = (config.tile_m, config.tile_n), (config.cluster_m, config.cluster_n)
    cluster_m, cluster_n = config.tile_m * config.cluster_m, config.tile_n * config.cluster_n
    resident = device.resident_clusters(config.cluster_blocks)
    buffers, boxes = config.buffers(kind, device), config.boxes(kind)
    operands = []
    for layout, tile in zip((kind.a, kind.b), tiles, strict=True):
        if layout.major is Major.K:
            operands.append((0, 1.0, _misaligned(layout.alignment)))
        else:
            misaligned = _misaligned(math.gcd(layout.alignment, tile * kind.dtype.size))
            operands.append((panel(kind), round_up(tile, panel(kind)) / tile, misaligned))
    min_lines, lines_per_row, misaligned_share = zip(*operands, strict=True)
    box_row = 64 if config.swapped else config.box_columns(kind)
    return ConfigTable(
        is_callers_m=(not config.swapped, config.swapped),
        min_extent=[(span - 1) * tile + 1 for span, tile in zip(spans, tiles, strict=True)],
        cluster_tile=(cluster_m, cluster_n),
        loaded_tile=(config.tile_m, config.loaded_columns(kind)),
        square_wave=[math.sqrt(resident * (cluster_n / cluster_m) ** sign) for sign in (1, -1)],
        unshared_tile=config.unshared_rows,
        min_lines=min_lines,
        lines_per_row=lines_per_row,
        misaligned_share=misaligned_share,
        multicast_blocks=spans[::-1],
        mmas_m=config.tile_m // 64,
        tile_n=config.tile_n,
        promotes=kind.dtype is FP8,
        stages=buffers.stages,
        cluster_blocks=config.cluster_blocks,
        resident_clusters=resident,
        sms=device.sms,
        l2_bytes=device.l2_bytes,
        dram_bytes_per_ns=device.memory_bytes_per_second / 1e9,
        stream_k=config.stream_k,
        split_clusters=int(split_fill * resident),
        swapped=config.swapped,
        stores_directly=not kind.aligned_result,
        result_size=kind.result.size,
        boxes=boxes,
        box_requests_per_line=ROW_BYTES / (box_row * kind.result.size),
        unbuffered_share=1 - (buffers.store_buffers + buffers.held_boxes) / boxes,
    )


def work_of(table: ConfigTable, problem: Problem) -> Work:
    """As `HopperConfig.schedule` would have it, for every row at once, each with its own M if the
    problem has an array of them."""
    total_k_tiles, resident = float(problem.k_tiles), table.resident_clusters
    extent = np.where(table.is_callers_m, problem.m, float(problem.n))
    tiles = np.ceil(extent / table.cluster_tile)
    per_matrix = tiles[0] * tiles[1]
    count = per_matrix * problem.batch

    wanted = np.minimum(np.floor(table.split_clusters / count), split_k.most_splits(problem))
    k_tiles = np.ceil(total_k_tiles / np.maximum(wanted, 1.0))
    splits = np.ceil(total_k_tiles / k_tiles)
    count *= splits
    full_waves = np.floor(count / resident)
    rest = count - full_waves * resident
    share = np.maximum(np.ceil(rest * k_tiles / resident), MIN_STREAM_K_SHARE)
    tail_k_tiles = np.where(table.stream_k, share, k_tiles)
    tail_clusters = rest * k_tiles / tail_k_tiles
    clusters = np.minimum(full_waves * resident + np.ceil(tail_clusters), resident)
    offset = k_tiles - np.rint(k_tiles / tail_k_tiles) * tail_k_tiles

    fits = extent >= table.min_extent
    legal = fits[0] & fits[1] & (count <= MAX_EXTENT)
    legal &= (wanted > 1.0) == (table.split_clusters > 0.0)
    if total_k_tiles >= 2 * MIN_STREAM_K_SHARE:
        legal &= (tail_clusters > rest) >= table.stream_k  # it must shorten the tail
    else:
        legal &= table.stream_k == 0.0

    # A wave is as square as the matrix lets it be.
    in_wave = np.minimum(tiles, clusters / np.minimum(tiles, table.square_wave)[::-1])
    in_wave = np.maximum(
        np.minimum(in_wave, np.maximum(table.square_wave, clusters / tiles[::-1])), 1.0
    )
    # Rows that neighbours do not have in common, if they lie along M, or along N.
    apart = table.unshared_tile * np.minimum(tiles, MERGING_NEIGHBOURS)
    apart += table.unshared_tile[::-1] * np.ceil(MERGING_NEIGHBOURS / tiles)
    along_n = apart[1] < apart[0]

    loaded = np.minimum(table.loaded_tile, extent)
    matrix_lines = table.result_size * (problem.m * problem.n / ROW_BYTES)
    return Work(
        legal=legal,
        splits=splits,
        k_tiles=k_tiles,
        full_waves=full_waves,
        tail_clusters=tail_clusters,
        tail_k_tiles=tail_k_tiles * np.minimum(rest, 1.0),
        launched_clusters=clusters,
        stagger=np.abs(offset),
        lines=np.maximum(table.min_lines, extent / tiles * table.lines_per_row),
        sm_lines=loaded[0] + loaded[1],
        requests_per_line=np.maximum(table.min_lines / extent, 1.0) + table.misaligned_share,
        tiles=tiles,
        distinct_tiles=in_wave * np.maximum(clusters / per_matrix, 1.0),
        is_fast=np.array((~along_n, along_n)),
        operand_bytes=extent * float(problem.batch * problem.k * problem.dtype.size),
        result_lines=matrix_lines * splits * problem.batch,
        tile_lines=matrix_lines / (per_matrix * table.cluster_blocks),
        misaligned_store_share=np.where(
            splits > 1.0,
            _misaligned(problem.n * problem.accumulator.size),
            _misaligned(problem.n * problem.result.size),
        ),
    )


def _misaligned(row_bytes: int) -> float:
    """The share of rows that start within a cache line."""
    return 1 - math.gcd(row_bytes, ROW_BYTES) / ROW_BYTES
