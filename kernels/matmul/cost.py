"""The cost model: how long a configuration should take. Only the order that it gives matters."""

import math
from dataclasses import dataclass

from rankpin.kernels.matmul.hopper import HopperConfig
from rankpin.kernels.matmul.load import Load, load_of
from rankpin.kernels.matmul.portable import PortableConfig
from rankpin.kernels.matmul.problem import ROW_BYTES, Problem
from rankpin.kernels.rounding import ceil_div
from rankpin.kernels.runtime.device import Device


@dataclass(frozen=True)
class Rates:
    """Nanoseconds, or plain factors. benchmarks/gemm_fit.py fitted them on an H100."""

    # A step
    cycle: float = 0.54
    hot_cycle: float = 0.191  # more, as the whole GPU multiplies and power lowers the clock
    shared_cycles: float = 0.991  # for each line that the tensor cores read
    l2_line: float = 0.0181  # for the whole GPU
    crowding: float = 0.317  # how little of L2's bandwidth idle SMs leave to the others
    straddling: float = 0.682  # lines more
    block_line: float = 0.973
    latency: float = 1320.0  # of a load
    step_overlap: float = 19.4
    # Memory
    bus_share: float = 0.95
    idling: float = 0.137  # slower, with no SM at work
    l2_share: float = 0.962  # of its size, that keeps a line for a later reader
    scatter: float = 0.653  # of the lines that stream-K loses so, which cost time
    memory_overlap: float = 5.06
    # A tile
    tile: float = 313.0
    store_request: float = 0.663
    swapped_box: float = 53.9
    direct_line: float = 4.0
    # A launch
    launch: float = 1290.0
    first_line: float = 1.64
    last_box: float = 33.2
    last_line: float = 0.0147  # for the whole GPU
    # Stream-K and split-K
    handover: float = 340.0
    handed_line: float = 0.0139  # for the whole GPU
    gather: float = 389.0
    gathered_line: float = 1.09
    reduce: float = 1160.0
    reduced_line: float = 0.0499


FITTED = Rates()


def nanoseconds(load: Load, rates: Rates) -> float:
    """Free of branches, so that the fit can pass arrays."""
    between_tiles = rates.tile + rates.swapped_box * load.swapped * load.boxes
    line = rates.store_request * load.store_requests + rates.direct_line * load.direct
    between_tiles += line * load.tile_lines
    full = load.waves * (load.steps * _step(load.room, load, rates) + between_tiles)
    last = load.last_steps * _step(load.last_clusters, load, rates)
    last += (load.last_steps > 0) * between_tiles

    last_blocks = load.cluster_blocks * (load.last_clusters + (load.last_steps == 0) * load.room)
    idle = (1 - last_blocks / load.sms) / (1 + load.waves)
    byte = (1 + rates.idling * idle) / (rates.bus_share * load.bytes_per_nanosecond)
    reread = load.reread_bytes * _lost(load.operand_bytes / (rates.l2_share * load.l2_bytes))
    scattered = load.shared_bytes * _lost(load.drift_bytes / (rates.l2_share * load.l2_bytes))
    memory = byte * (load.operand_bytes + load.result_bytes + reread)
    last_work = load.last_clusters * load.last_steps
    in_last = last_work / (last_work + load.waves * load.room * load.steps)
    busy = _at_once(rates.memory_overlap, full, memory * (1 - in_last))
    busy += _at_once(
        rates.memory_overlap, last, memory * in_last + byte * rates.scatter * scattered
    )

    start = rates.launch + rates.first_line * load.block_lines
    end = rates.last_box * load.boxes + rates.last_line * last_blocks * load.tile_lines
    return start + busy + end + _reduction(last_blocks, load, rates)


def _step(clusters: float, load: Load, rates: Rates) -> float:
    cycle = rates.cycle + rates.hot_cycle * clusters * load.cluster_blocks / load.sms
    lines = load.cluster_lines + rates.straddling * load.straddling_lines
    return _at_once(
        rates.step_overlap,
        cycle * load.strips * 2 * load.width,
        cycle * load.strips * rates.shared_cycles * (64 + load.width),
        rates.l2_line * lines * (clusters + rates.crowding * (load.room - clusters)),
        rates.block_line * load.block_lines,
        rates.latency / (load.stages - 1),
    )


def _reduction(blocks: float, load: Load, rates: Rates) -> float:
    sums_lines = 2 * load.strips * load.width
    handover = rates.handover + rates.handed_line * blocks * sums_lines
    gather = rates.gather + rates.gathered_line * sums_lines
    reduce = rates.reduce + rates.reduced_line * load.result_bytes / ROW_BYTES
    return (load.parts > 0) * handover + load.parts * gather + (load.splits > 0) * reduce


def _at_once(overlap: float, *times: float) -> float:
    """Between the sum and the maximum: the higher the `overlap`, the nearer the maximum."""
    joined: float = sum(time**overlap for time in times) ** (1 / overlap)
    return joined


def _lost(distance: float) -> float:
    """The share of lines that are gone when asked for again, so many capacities later."""
    return distance**4 / (1 + distance**4)


def hopper_cost(config: HopperConfig, problem: Problem, device: Device) -> float:
    return nanoseconds(load_of(config, problem, device), FITTED)


def portable_cost(config: PortableConfig, problem: Problem, device: Device) -> float:
    """Waves times steps, each of which copies a tile in, reads its fragments and multiplies."""
    tiles = problem.batch * math.prod(config.grid(problem)) * config.splits
    m, n = config.tile_m, config.tile_n
    step = m * n + 16 * (m * (1 + config.warps_n) + n * (1 + config.warps_m))
    steps = ceil_div(problem.steps, config.splits) + config.stages
    return ceil_div(tiles, device.sms) * steps * step * (1.1 if config.splits > 1 else 1)
