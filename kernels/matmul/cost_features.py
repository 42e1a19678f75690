"""What a Hopper configuration asks of the GPU, counted without any notion of time."""

import math
from typing import NamedTuple

from rankpin.kernels.dtypes import FP8
from rankpin.kernels.matmul import split_k
from rankpin.kernels.matmul.hopper import PANEL, HopperConfig
from rankpin.kernels.matmul.params import Schedule
from rankpin.kernels.matmul.problem import ROW_BYTES, Layout, Major, Problem
from rankpin.kernels.rounding import ceil_div, round_up
from rankpin.kernels.runtime.device import Device


class Feed(NamedTuple):
    """One operand on its way into a cluster. A line is 128 bytes."""

    lines: float  # in a step
    straddling: float  # the share of them that start within a cache line
    visits: float  # of one cluster to a cache line, which very short rows share
    sharers: float  # blocks that one multicast serves
    tiles: float  # different ones, in a wave
    company: float  # the share of the GPU's SMs that ask for a tile that another cluster has too


class Load(NamedTuple):
    """All that it holds are numbers, so that the fit can make them arrays."""

    # The GPU
    sms: float
    room: float  # for clusters
    l2_bytes: float
    bytes_per_nanosecond: float
    # A step of one tile
    strips: float  # of 64 rows
    promotes: float  # adds each step's sums apart, as fp8 does
    width: float
    cluster_blocks: float
    stages: float
    block_lines: float  # into an SM
    cycled: Feed  # the operand whose tile changes from one cluster to the next
    kept: Feed  # the one that stays across a band
    # The schedule
    steps: float
    waves: float  # that are full
    last_clusters: float  # at work after those
    last_steps: float
    parts: float  # that stream-K gathers into a tile
    staggered: float  # stream-K's clusters are at different places along K
    reduce_rounds: float  # of loads, in split-K's second kernel
    roomy: float  # the next product finds enough free SMs to start on
    # Memory
    operand_bytes: float
    result_bytes: float
    ragged: float  # the share of the operands' lines that start within a cache line
    torn: float  # the share that clusters side by side each need a piece of
    shared_bytes: float  # that stream-K's clusters have in common...
    drift_bytes: float  # ...but ask for so far apart
    # A tile's result
    tile_lines: float
    store_requests: float  # for each of those lines
    unbuffered: float  # the share of them that must wait for earlier stores
    boxes: float
    swapped: float
    direct: float  # stored without TMA


def load_of(config: HopperConfig, problem: Problem, device: Device) -> Load:
    problem = config.seen(problem)
    plan, clusters = config.schedule(problem, device)
    buffers = config.buffers(problem, device)
    a, b = _feeds(config, problem, plan, clusters, device)
    room = device.room_for(config.cluster_blocks)
    waves, rest = divmod(plan.whole_units, room)
    streamed_steps, share = plan.streamed_units * plan.steps, plan.streamed_share
    common_lines = a.lines * (1 - 1 / plan.columns) + b.lines * (1 - 1 / plan.rows)
    stagger = min(plan.steps % share, -plan.steps % share) if streamed_steps else 0
    drift_steps = min(stagger, share / max(plan.rows, plan.columns))
    a_share = problem.m / (problem.m + problem.n)
    size, box_columns = problem.result.size, config.box_columns(problem)
    boxes = config.boxes(problem)
    stored_row, box_row = (problem.m, 64) if config.swapped else (problem.n, box_columns)
    tile_bytes = problem.m * problem.n * size / (plan.rows * plan.columns * config.cluster_blocks)
    return Load(
        sms=device.sms,
        room=room,
        l2_bytes=device.l2_bytes,
        bytes_per_nanosecond=device.memory_bytes_per_second / 1e9,
        strips=config.tile_m // 64,
        promotes=problem.dtype is FP8,
        width=config.tile_n,
        cluster_blocks=config.cluster_blocks,
        stages=buffers.stages,
        block_lines=min(config.tile_m, problem.m) + min(config.loaded_columns(problem), problem.n),
        cycled=b if plan.sideways else a,
        kept=a if plan.sideways else b,
        steps=plan.steps,
        waves=waves,
        last_clusters=streamed_steps / share or rest,
        last_steps=share if streamed_steps else plan.steps * (rest > 0),
        parts=ceil_div(plan.steps, share) if streamed_steps else 0,
        staggered=stagger > 0,
        reduce_rounds=ceil_div(config.splits, split_k.LOADS_IN_FLIGHT) * (config.splits > 1),
        roomy=config.splits == 1 and 2 * clusters * config.cluster_blocks <= device.sms,
        operand_bytes=problem.operand_bytes,
        result_bytes=problem.batch * config.splits * problem.m * problem.n * size,
        ragged=a.straddling * a_share + b.straddling * (1 - a_share),
        torn=_torn(a, problem.a) * a_share + _torn(b, problem.b) * (1 - a_share),
        shared_bytes=streamed_steps * common_lines * ROW_BYTES,
        drift_bytes=drift_steps * clusters * (a.lines + b.lines) * ROW_BYTES,
        tile_lines=tile_bytes / ROW_BYTES,
        store_requests=ROW_BYTES / (box_row * size) + _straddling(stored_row * size),
        unbuffered=1 - (buffers.store_buffers + buffers.held_boxes) / boxes,
        boxes=boxes,
        swapped=config.swapped,
        direct=not problem.aligned_result,
    )


def _feeds(
    config: HopperConfig, problem: Problem, plan: Schedule, clusters: int, device: Device
) -> tuple[Feed, Feed]:
    """Of A and B, in the first wave."""
    layers = max(1, clusters / (plan.rows * plan.columns))
    breadth, length = (plan.columns, plan.rows) if plan.sideways else (plan.rows, plan.columns)
    along = max(1, min(length, clusters / plan.band))
    across = min(breadth, clusters / along)
    rows, columns = (along, across) if plan.sideways else (across, along)

    def feed(layout: Layout, count: int, tile: int, spans: int, sharers: int, tiles: float) -> Feed:
        lines, straddling, packed = count / spans, _straddling(layout.alignment), 1.0
        if layout.major is Major.MN:
            lines = max(PANEL, lines * round_up(tile, PANEL) / tile)
            straddling = _straddling(math.gcd(layout.alignment, tile * problem.dtype.size))
            packed = max(1, PANEL / count)
        company = max(0, clusters - layers * tiles) / device.sms
        return Feed(lines, straddling, packed + straddling, sharers, layers * tiles, company)

    return (
        feed(problem.a, problem.m, config.tile_m, plan.rows, config.cluster_n, rows),
        feed(problem.b, problem.n, config.tile_n, plan.columns, config.cluster_m, columns),
    )


def _straddling(row_bytes: int) -> float:
    """The share of rows that start within a cache line."""
    return 1 - math.gcd(row_bytes, ROW_BYTES) / ROW_BYTES


def _torn(feed: Feed, layout: Layout) -> float:
    return feed.straddling * PANEL / max(PANEL, feed.lines) if layout.major is Major.MN else 0
