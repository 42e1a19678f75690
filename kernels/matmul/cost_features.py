"""What a Hopper configuration asks of the GPU, counted without any notion of time."""

import math
from typing import NamedTuple

from rankpin.kernels.matmul import split_k
from rankpin.kernels.matmul.hopper_config import PANEL, HopperConfig
from rankpin.kernels.matmul.params import TileSchedule
from rankpin.kernels.matmul.problem import ROW_BYTES, Major, OperandLayout, Problem
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.dtypes import FP8
from rankpin.kernels.runtime.rounding import ceil_div, round_up


class OperandTraffic(NamedTuple):
    """One operand on its way into a cluster. A line is a cache line of 128 bytes."""

    lines: float  # in a k-tile
    misaligned_share: float  # of its rows, which start within a line
    requests_per_line: float  # from one cluster: very short rows share a line
    multicast_blocks: float
    is_multicast: float
    distinct_tiles: float  # in a wave
    reusing_sm_share: float  # that ask for a tile that another cluster has too


class Features(NamedTuple):
    # The GPU
    sms: float
    resident_clusters: float
    l2_bytes: float
    dram_bytes_per_ns: float
    # A k-tile
    mmas_m: float  # of 64 rows
    tile_n: float
    promotes: float  # as fp8 does
    cluster_blocks: float
    has_clusters: float
    stages: float
    sm_lines: float  # loaded into one SM
    fast_operand: OperandTraffic  # whose tile changes from one cluster to the next
    slow_operand: OperandTraffic  # whose tile stays across a raster group
    # The schedule
    k_tiles: float
    full_waves: float
    inner_epilogues: float  # that another tile follows
    tail_clusters: float  # at work after the full waves
    tail_k_tiles: float
    final_blocks: float  # at work at the end
    fixup_parts: float  # of a stream-K tile
    staggered: float  # stream-K's clusters are at different places along K
    is_split: float
    reduce_rounds: float  # of loads, in split-K's second kernel
    blocks_next_launch: float  # which finds too few free SMs to start on
    # DRAM
    operand_bytes: float
    result_bytes: float
    misaligned_share: float
    split_line_share: float  # of lines, that clusters side by side each need a piece of
    stream_k_reused_bytes: float  # that stream-K's clusters have in common...
    reuse_distance_bytes: float  # ...but ask for so far apart
    # The epilogue
    tile_lines: float
    store_requests_per_line: float
    unbuffered_share: float  # of lines, which must wait for earlier stores
    boxes: float
    swapped: float
    stores_directly: float  # without TMA


def features_of(config: HopperConfig, problem: Problem, device: Device) -> Features:
    problem = config.kernel_problem(problem)
    plan, clusters = config.schedule(problem, device)
    buffers = config.buffers(problem, device)
    a, b = _traffic(config, problem, plan, clusters, device)
    resident = device.resident_clusters(config.cluster_blocks)
    waves, rest = divmod(plan.data_parallel_tiles, resident)
    streamed, share = plan.stream_k_tiles * plan.k_tiles, plan.k_tiles_per_cluster
    tail_clusters = streamed / share or rest
    common_lines = a.lines * (1 - 1 / plan.tiles_n) + b.lines * (1 - 1 / plan.tiles_m)
    stagger = min(plan.k_tiles % share, -plan.k_tiles % share) if streamed else 0
    drift = min(stagger, share / max(plan.tiles_m, plan.tiles_n))
    a_share = problem.m / (problem.m + problem.n)
    size, boxes, is_split = problem.result.size, config.boxes(problem), config.splits > 1
    stored_row = problem.m if config.swapped else problem.n
    box_row = 64 if config.swapped else config.box_columns(problem)
    blocks = plan.tiles_m * plan.tiles_n * config.cluster_blocks
    return Features(
        sms=device.sms,
        resident_clusters=resident,
        l2_bytes=device.l2_bytes,
        dram_bytes_per_ns=device.memory_bytes_per_second / 1e9,
        mmas_m=config.tile_m // 64,
        tile_n=config.tile_n,
        promotes=problem.dtype is FP8,
        cluster_blocks=config.cluster_blocks,
        has_clusters=config.cluster_blocks > 1,
        stages=buffers.stages,
        sm_lines=min(config.tile_m, problem.m) + min(config.loaded_columns(problem), problem.n),
        fast_operand=b if plan.raster_along_m else a,
        slow_operand=a if plan.raster_along_m else b,
        k_tiles=plan.k_tiles,
        full_waves=waves,
        inner_epilogues=waves if tail_clusters else waves - 1,
        tail_clusters=tail_clusters,
        tail_k_tiles=share if tail_clusters and streamed else plan.k_tiles if rest else 0,
        final_blocks=config.cluster_blocks * (tail_clusters or resident),
        fixup_parts=ceil_div(plan.k_tiles, share) if streamed else 0,
        staggered=stagger > 0,
        is_split=is_split,
        reduce_rounds=ceil_div(config.splits, split_k.LOADS_IN_FLIGHT) if is_split else 0,
        blocks_next_launch=is_split or 2 * clusters * config.cluster_blocks > device.sms,
        operand_bytes=problem.operand_bytes,
        result_bytes=problem.batch * config.splits * problem.m * problem.n * size,
        misaligned_share=a.misaligned_share * a_share + b.misaligned_share * (1 - a_share),
        split_line_share=_split(a, problem.a) * a_share + _split(b, problem.b) * (1 - a_share),
        stream_k_reused_bytes=streamed * common_lines * ROW_BYTES,
        reuse_distance_bytes=drift * clusters * (a.lines + b.lines) * ROW_BYTES,
        tile_lines=problem.m * problem.n * size / blocks / ROW_BYTES,
        store_requests_per_line=ROW_BYTES / (box_row * size) + _misaligned(stored_row * size),
        unbuffered_share=1 - (buffers.store_buffers + buffers.held_boxes) / boxes,
        boxes=boxes,
        swapped=config.swapped,
        stores_directly=not problem.aligned_result,
    )


def _traffic(
    config: HopperConfig, problem: Problem, plan: TileSchedule, clusters: int, device: Device
) -> tuple[OperandTraffic, OperandTraffic]:
    """Of A and B, in the first wave."""
    tiles = plan.tiles_m, plan.tiles_n
    matrices = max(1, clusters / math.prod(tiles))
    grouped, swept = tiles[::-1] if plan.raster_along_m else tiles
    along = max(1, min(swept, clusters / plan.group_size))
    across = min(grouped, clusters / along)
    rows, columns = (along, across) if plan.raster_along_m else (across, along)

    def traffic(
        layout: OperandLayout, extent: int, tile: int, tiles: int, sharers: int, in_wave: float
    ) -> OperandTraffic:
        lines, misaligned, packed = extent / tiles, _misaligned(layout.alignment), 1.0
        if layout.major is Major.MN:
            lines = max(PANEL, lines * round_up(tile, PANEL) / tile)
            misaligned = _misaligned(math.gcd(layout.alignment, tile * problem.dtype.size))
            packed = max(1, PANEL / extent)
        distinct = matrices * in_wave
        reusing = max(0, clusters - distinct) / device.sms
        return OperandTraffic(
            lines, misaligned, packed + misaligned, sharers, sharers > 1, distinct, reusing
        )

    return (
        traffic(problem.a, problem.m, config.tile_m, plan.tiles_m, config.cluster_n, rows),
        traffic(problem.b, problem.n, config.tile_n, plan.tiles_n, config.cluster_m, columns),
    )


def _misaligned(row_bytes: int) -> float:
    """The share of rows that start within a cache line."""
    return 1 - math.gcd(row_bytes, ROW_BYTES) / ROW_BYTES


def _split(traffic: OperandTraffic, layout: OperandLayout) -> float:
    if layout.major is Major.K:
        return 0
    return traffic.misaligned_share * PANEL / max(PANEL, traffic.lines)
