"""What a Hopper configuration asks of the GPU, counted without any notion of time."""

import math
from typing import NamedTuple

from rankpin.kernels.dtypes import FP8
from rankpin.kernels.matmul.hopper import HopperConfig
from rankpin.kernels.matmul.params import Schedule
from rankpin.kernels.matmul.problem import ROW_BYTES, Problem
from rankpin.kernels.rounding import ceil_div
from rankpin.kernels.runtime.device import Device

_PROMOTION = 1.12  # fp8's step takes so much longer, for adding its sums apart


class Load(NamedTuple):
    """A line is 128 bytes. All fields are numbers, so that the fit can make them arrays."""

    # The GPU
    sms: float
    room: float  # for clusters
    l2_bytes: float
    bytes_per_nanosecond: float
    # A step of one tile
    strips: float  # of 64 rows
    width: float
    cluster_blocks: float
    stages: float
    cluster_lines: float  # from L2
    straddling_lines: float  # those of them that start within a cache line
    block_lines: float  # into an SM
    # The schedule
    steps: float
    waves: float  # that are full
    last_clusters: float  # at work after those
    last_steps: float
    parts: float  # that stream-K gathers into a tile
    splits: float  # or 0
    # Memory
    operand_bytes: float
    result_bytes: float
    reread_bytes: float  # by later waves, if L2 has lost them
    shared_bytes: float  # that stream-K's clusters have in common...
    drift_bytes: float  # ...but ask for so far apart
    # A tile's result
    tile_lines: float
    store_requests: float  # for each of those lines
    boxes: float
    swapped: float
    direct: float  # stored without TMA


def load_of(config: HopperConfig, problem: Problem, device: Device) -> Load:
    problem = config.seen(problem)
    plan, clusters = config.schedule(problem, device)
    room = device.room_for(config.cluster_blocks)
    waves, rest = divmod(plan.whole_units, room)
    units = plan.whole_units + plan.streamed_units
    streamed_steps, share = plan.streamed_units * plan.steps, plan.streamed_share
    height, width = problem.m / plan.rows, problem.n / plan.columns  # of a cluster's mean tile
    common_lines = height * (1 - 1 / plan.columns) + width * (1 - 1 / plan.rows)
    drift_steps = min(plan.steps % share, -plan.steps % share, share / max(plan.rows, plan.columns))
    wave_bytes = _wave_lines(plan, room, height, width) * plan.steps * ROW_BYTES
    size, box_columns = problem.result.size, config.box_columns(problem)
    stored_row, box_row = (problem.m, 64) if config.swapped else (problem.n, box_columns)
    return Load(
        sms=device.sms,
        room=room,
        l2_bytes=device.l2_bytes,
        bytes_per_nanosecond=device.memory_bytes_per_second / 1e9,
        strips=config.tile_m // 64 * (_PROMOTION if problem.dtype is FP8 else 1),
        width=config.tile_n,
        cluster_blocks=config.cluster_blocks,
        stages=config.buffers(problem, device).stages,
        cluster_lines=height + width,
        straddling_lines=height * _straddling(problem.a.alignment)
        + width * _straddling(problem.b.alignment),
        block_lines=min(config.tile_m, problem.m) + min(config.loaded_columns(problem), problem.n),
        steps=plan.steps,
        waves=waves,
        last_clusters=streamed_steps / share or rest,
        last_steps=share if streamed_steps else plan.steps * (rest > 0),
        parts=ceil_div(plan.steps, share) if streamed_steps else 0,
        splits=config.splits if config.splits > 1 else 0,
        operand_bytes=problem.operand_bytes,
        result_bytes=problem.batch * config.splits * problem.m * problem.n * size,
        reread_bytes=max(0, wave_bytes * units / room - problem.operand_bytes),
        shared_bytes=streamed_steps * common_lines * ROW_BYTES,
        drift_bytes=drift_steps * clusters * (height + width) * ROW_BYTES,
        tile_lines=height * width / config.cluster_blocks * size / ROW_BYTES,
        store_requests=ROW_BYTES / (box_row * size) + _straddling(stored_row * size),
        boxes=config.tile_m // config.consumers // 64 * config.tile_n // box_columns,
        swapped=config.swapped,
        direct=not problem.aligned_result,
    )


def _straddling(row_bytes: int) -> float:
    """The share of rows that start within a cache line."""
    return 1 - math.gcd(row_bytes, ROW_BYTES) / ROW_BYTES


def _wave_lines(plan: Schedule, clusters: int, height: float, width: float) -> float:
    """The distinct lines of A and B that a full wave reads in a step."""
    layers = max(1, clusters / (plan.rows * plan.columns))
    (breadth, across), (length, along) = _axes(plan, height, width)
    walked = min(length, clusters / plan.band)
    return float(layers * (min(breadth, clusters / walked) * across + walked * along))


def _axes(plan: Schedule, height: float, width: float) -> list[tuple[int, float]]:
    """Tiles, and the lines of each: across a band, then along it."""
    return [(plan.rows, height), (plan.columns, width)][:: -1 if plan.sideways else 1]
