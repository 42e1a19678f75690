"""The cost model: how long a configuration should take. Only the order that it gives matters."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from rankpin.kernels.dtypes import FP8
from rankpin.kernels.matmul.hopper import HopperConfig
from rankpin.kernels.matmul.params import Schedule
from rankpin.kernels.matmul.portable import PortableConfig
from rankpin.kernels.matmul.problem import ROW_BYTES, Problem, ceil_div
from rankpin.kernels.runtime.device import Device


@dataclass(frozen=True)
class Rates:
    """Nanoseconds, unless named otherwise. A line is 128 bytes. benchmarks/gemm_fit.py fits them."""

    cycle: float = 0.565  # of an SM
    hot_cycle: float = 0.121  # more, when the whole GPU multiplies and power lowers the clock
    issue_cycles: float = 2.04  # for each 64 rows of a step
    lone_consumer_cycles: float = 6.19
    shared_cycles: float = 0.805  # for each line that the tensor cores read
    l2_line: float = 0.0159  # for the whole GPU
    sm_line: float = 0.905  # into one SM
    straddling: float = 0.676  # lines more, for a row that starts within a line
    memory_share: float = 0.857  # of the bus's limit
    idle_memory: float = 0.066  # the share of that lost as SMs idle
    l2_share: float = 0.131  # of its size, that keeps operands between waves
    scatter: float = 0.399  # the share of stream-K's loads that L2 could have served
    latency: float = 1270.0  # of a load
    overlap: float = 9.35  # the norm that joins what happens at once; infinity would be the maximum
    tile: float = 246.0
    box: float = 56.0  # for each store of a tile's last wave
    awaited_box: float = 67.3  # for each store that the next tile waits for
    swapped_box: float = 20.0  # more
    result_line: float = 0.0181  # for the whole GPU
    direct_line: float = 4.0  # stored without TMA
    launch: float = 1920.0
    cluster: float = 10.4  # for each further block
    handover: float = 476.0
    handed_line: float = 0.00318  # for the whole GPU
    gather: float = 379.0  # for each part of a tile
    gathered_line: float = 1.29
    reduce: float = 1300.0
    reduced_line: float = 0.0375
    reduced_split: float = 21.9


class Load(NamedTuple):
    """What a configuration asks of the GPU. Lines are per step unless they are of the result."""

    strips: float  # of 64 rows in a tile
    width: float
    lone_consumer: float
    cluster_blocks: float
    stages: float
    l2_lines: float  # for a cluster
    straddling_lines: float
    sm_lines: float
    steps: float
    room: float  # for clusters
    sms: float
    waves: float  # that are full
    last_clusters: float  # at work after those
    last_steps: float
    parts: float  # that stream-K hands to a tile's last cluster
    operand_bytes: float
    reread_bytes: float  # by later waves, if L2 has lost them
    scattered_bytes: float  # the same, by stream-K's clusters, which are out of step
    l2_bytes: float
    bytes_per_nanosecond: float
    tile_lines: float  # of the result
    boxes: float
    awaited_boxes: float
    swapped: float
    direct: float
    splits: float
    partial_lines: float


def load_of(config: HopperConfig, problem: Problem, device: Device) -> Load:
    problem = config.seen(problem)
    plan, _ = config.schedule(problem, device)
    room = device.room_for(config.cluster_blocks)
    waves, rest = divmod(plan.whole_units, room)
    streamed_steps = plan.streamed_units * plan.steps
    height, width = problem.m / plan.rows, problem.n / plan.columns
    stages, buffers, held = config.buffers(problem, device)
    strips = config.tile_m // 64
    boxes = strips // config.consumers * config.tile_n // config.box_columns(problem)
    operand_bytes = problem.batch * (problem.m + problem.n) * problem.steps * ROW_BYTES
    wave_bytes = _wave_lines(plan, room, height, width) * plan.steps * ROW_BYTES
    units = plan.whole_units + plan.streamed_units
    result_bytes = problem.batch * problem.m * problem.n * problem.result.size
    return Load(
        strips=strips * (1.12 if problem.dtype is FP8 else 1),
        width=config.tile_n,
        lone_consumer=config.consumers == 1,
        cluster_blocks=config.cluster_blocks,
        stages=stages,
        l2_lines=height + width,
        straddling_lines=height * _straddle(problem.a.alignment)
        + width * _straddle(problem.b.alignment),
        sm_lines=min(config.tile_m, problem.m) + min(config.loaded_columns(problem), problem.n),
        steps=plan.steps,
        room=room,
        sms=device.sms,
        waves=waves,
        last_clusters=streamed_steps / plan.streamed_share or rest,
        last_steps=plan.streamed_share if streamed_steps else plan.steps * (rest > 0),
        parts=ceil_div(plan.steps - 1, plan.streamed_share) if streamed_steps else 0,
        operand_bytes=operand_bytes,
        reread_bytes=max(0, wave_bytes * units / room - operand_bytes),
        scattered_bytes=streamed_steps
        * (height + width)
        * ROW_BYTES
        * (1 - 1 / min(plan.rows, plan.columns)),
        l2_bytes=device.l2_bytes,
        bytes_per_nanosecond=device.memory_bytes_per_second / 1e9,
        tile_lines=height * width / config.cluster_blocks * problem.result.size / ROW_BYTES,
        boxes=boxes,
        awaited_boxes=(boxes - buffers - held) * problem.aligned_result,
        swapped=config.swapped,
        direct=not problem.aligned_result,
        splits=config.splits * (config.splits > 1),
        partial_lines=result_bytes * config.splits * (config.splits > 1) / ROW_BYTES,
    )


def _straddle(alignment: int) -> float:
    return 1 - alignment / ROW_BYTES


def _wave_lines(plan: Schedule, clusters: int, height: float, width: float) -> float:
    """The distinct lines of A and B that a full wave reads in a step."""
    layers = max(1, clusters / (plan.rows * plan.columns))
    columns = min(plan.columns, clusters / plan.band)
    return layers * (min(plan.rows, clusters / columns) * height + columns * width)


def nanoseconds(load: Load, rates: Rates) -> float:
    """Free of branches, so that the fit can pass arrays for the fields of `load`."""

    def at_once(*times: float) -> float:
        return sum(time**rates.overlap for time in times) ** (1 / rates.overlap)

    def step(clusters: float) -> float:
        busy = clusters * load.cluster_blocks / load.sms
        product = at_once(2 * load.width, rates.shared_cycles * (64 + load.width))
        cycles = load.strips * (product + rates.issue_cycles)
        cycles += load.lone_consumer * rates.lone_consumer_cycles
        lines = load.l2_lines + rates.straddling * load.straddling_lines
        return at_once(
            cycles * (rates.cycle + rates.hot_cycle * busy),
            clusters * lines * rates.l2_line,
            load.sm_lines * rates.sm_line,
            rates.latency / (load.stages - 1),
        )

    between_tiles = rates.tile + load.direct * load.tile_lines * rates.direct_line
    between_tiles += (
        load.awaited_boxes * rates.awaited_box + load.swapped * load.boxes * rates.swapped_box
    )
    work = load.waves * (load.steps * step(load.room) + between_tiles)
    work += load.last_steps * step(load.last_clusters) + (load.last_steps > 0) * between_tiles

    overflow = (load.operand_bytes / (rates.l2_share * load.l2_bytes)) ** 4
    missed = (load.reread_bytes + load.scattered_bytes * rates.scatter) * overflow / (1 + overflow)
    last_blocks = load.cluster_blocks * (load.last_clusters + (load.last_steps == 0) * load.room)
    idle = (1 - last_blocks / load.sms) / (1 + load.waves)
    memory = (load.operand_bytes + missed) / (rates.memory_share * load.bytes_per_nanosecond)
    memory *= 1 + rates.idle_memory * idle

    ends = rates.launch + rates.cluster * (load.cluster_blocks - 1) + load.boxes * rates.box
    ends += last_blocks * load.tile_lines * rates.result_line
    sums_lines = 2 * load.strips * load.width
    stream_k = (load.parts > 0) * (rates.handover + last_blocks * sums_lines * rates.handed_line)
    stream_k += load.parts * (rates.gather + sums_lines * rates.gathered_line)
    split_k = (load.splits > 0) * rates.reduce + load.splits * rates.reduced_split
    split_k += load.partial_lines * rates.reduced_line
    return at_once(work, memory) + ends + stream_k + split_k


def hopper_cost(config: HopperConfig, problem: Problem, device: Device) -> float:
    return nanoseconds(load_of(config, problem, device), Rates())


def portable_cost(config: PortableConfig, problem: Problem, device: Device) -> float:
    """Waves times steps, each of which copies a tile in, reads its fragments and multiplies."""
    tiles = problem.batch * math.prod(config.grid(problem)) * config.splits
    m, n = config.tile_m, config.tile_n
    step = m * n + 16 * (m * (1 + config.warps_n) + n * (1 + config.warps_m))
    steps = ceil_div(problem.steps, config.splits) + config.stages
    return ceil_div(tiles, device.sms) * steps * step * (1.1 if config.splits > 1 else 1)
