"""The cost model: how long a configuration should take. Only the order that it gives matters."""

import math
from dataclasses import dataclass

from rankpin.kernels.matmul.cost_features import Feed, Load, load_of
from rankpin.kernels.matmul.hopper import HopperConfig
from rankpin.kernels.matmul.portable import PortableConfig
from rankpin.kernels.matmul.problem import ROW_BYTES, Problem
from rankpin.kernels.rounding import ceil_div
from rankpin.kernels.runtime.device import Device


@dataclass(frozen=True)
class Rates:
    """Nanoseconds, or plain factors. benchmarks/gemm_fit.py fitted them on an H100."""

    # A step
    cycle: float = 0.512
    hot_cycle: float = 0.195  # more, as the whole GPU multiplies and power lowers the clock
    promotion: float = 73.7  # cycles
    least_step: float = 131.0
    block_line: float = 0.763
    block_straddling: float = 0.265  # lines more
    latency: float = 1000.0  # of a load
    cluster_latency: float = 0.111  # more, for each other block of the cluster
    head_start: float = 0.996  # steps for each stage, that wait for no earlier load
    step_overlap: float = 9.39
    # L2
    l2_line: float = 0.0201  # for the whole GPU
    crowding: float = 0.351  # how little of L2's bandwidth idle SMs leave to the others
    l2_straddling: float = 0.104  # lines more
    queued_request: float = 0.609  # among those for one line
    cycled_neighbours: float = 28.0  # clusters whose requests can merge
    kept_neighbours: float = 34.8
    multicast_merging: float = 0.0644  # the share of those, for a multicast
    staggered_merging: float = 0.175  # and in stream-K
    straddled_merging: float = 0.0608  # and for lines that straddle
    parting_steps: float = 543.0  # after which half of the neighbours are out of step
    unmerged: float = 0.257  # the least share of requests that reaches L2
    # Memory
    bus_share: float = 0.995
    idling: float = 0.155  # slower, with no SM at work
    ragged: float = 0.133  # more traffic
    torn: float = 0.566
    scatter: float = 0.538  # of the shared lines that stream-K misses in L2, which cost time
    scatter_reach: float = 0.416  # in sizes of L2, at which half are missed
    memory_overlap: float = 4.93
    # Between two tiles
    tile: float = 352.0
    box: float = 62.4
    store_request: float = 0.202
    unbuffered_line: float = 2.07
    # Those, and the last tile
    swapped_box: float = 25.1
    direct_line: float = 4.0
    # A launch
    launch: float = 909.0
    cluster_launch: float = 185.0
    first_line: float = 3.21
    last_box: float = 57.3
    last_line: float = 0.0208  # for the whole GPU
    cramped: float = 414.0  # more, if the next product must wait for this one's SMs
    # Stream-K and split-K
    gather: float = 339.0
    gathered_line: float = 1.88
    reduce: float = 613.0
    reduce_round: float = 367.0
    reduced_line: float = 0.0542


FITTED = Rates()


def nanoseconds(load: Load, rates: Rates) -> float:
    """This and its parts are free of branches, so that the fit can pass arrays."""
    last_blocks = load.cluster_blocks * (load.last_clusters + (load.last_steps == 0) * load.room)
    start = rates.launch + rates.cluster_launch * (load.cluster_blocks > 1)
    start += rates.first_line * load.block_lines
    end = rates.last_box * load.boxes + rates.last_line * last_blocks * load.tile_lines
    end += _awkward_stores(load, rates) + _reduction(load, rates)
    return start + _busy(last_blocks, load, rates) + end + (1 - load.roomy) * rates.cramped


def _busy(last_blocks: float, load: Load, rates: Rates) -> float:
    """The full waves and then the last one, each beside its share of the memory traffic."""
    changes = load.waves - (load.last_steps == 0)
    full = load.waves * load.steps * _step(load.room, 1, load, rates)
    full += changes * _between_tiles(load, rates)
    merging = rates.staggered_merging**load.staggered
    last = load.last_steps * _step(load.last_clusters, merging, load, rates)

    idle = (1 - last_blocks / load.sms) / (1 + load.waves)
    waste = rates.idling * idle + rates.ragged * load.ragged + rates.torn * load.torn
    byte = (1 + waste) / (rates.bus_share * load.bytes_per_nanosecond)
    scattered = load.shared_bytes * _lost(load.drift_bytes / (rates.scatter_reach * load.l2_bytes))
    memory = byte * load.operand_bytes
    last_work = load.last_clusters * load.last_steps
    in_last = last_work / (last_work + load.waves * load.room * load.steps)
    last_memory = memory * in_last + byte * rates.scatter * scattered
    overlap = rates.memory_overlap
    return _at_once(overlap, full, memory * (1 - in_last)) + _at_once(overlap, last, last_memory)


def _step(clusters: float, merging: float, load: Load, rates: Rates) -> float:
    merging = merging / (1 + load.steps / rates.parting_steps)
    l2_lines, queues = 0.0, []
    for feed, near in (load.cycled, rates.cycled_neighbours), (load.kept, rates.kept_neighbours):
        share = _unmerged(feed, near * merging, rates)
        l2_lines += share * feed.lines * (1 + rates.l2_straddling * feed.straddling)
        queues.append(share * feed.visits * clusters / feed.tiles)
    cycles = load.strips * 2 * load.width + rates.promotion * load.promotes
    cycle = rates.cycle + rates.hot_cycle * clusters * load.cluster_blocks / load.sms
    straddling = sum(
        feed.lines * feed.straddling * feed.sharers / load.cluster_blocks
        for feed in (load.cycled, load.kept)
    )
    steps = load.waves * load.steps + load.last_steps
    latency = rates.latency * (1 + rates.cluster_latency * (load.cluster_blocks - 1))
    return _at_once(
        rates.step_overlap,
        rates.least_step,
        cycle * cycles,  # in the tensor cores
        cycle * load.strips * (64 + load.width),  # out of shared memory
        rates.block_line * (load.block_lines + rates.block_straddling * straddling),
        rates.l2_line * l2_lines * (clusters + rates.crowding * (load.room - clusters)),
        *(rates.queued_request * queue for queue in queues),
        latency / (load.stages - 1) * steps / (steps + rates.head_start * load.stages),
    )


def _unmerged(feed: Feed, neighbours: float, rates: Rates) -> float:
    """The share of a cluster's requests that no neighbour's request for the same line serves."""
    merging = rates.multicast_merging ** (feed.sharers > 1)
    merging *= rates.straddled_merging**feed.straddling
    distinct: float = feed.tiles / (feed.tiles + neighbours * feed.company * merging)
    return rates.unmerged + (1 - rates.unmerged) * distinct


def _between_tiles(load: Load, rates: Rates) -> float:
    line = rates.store_request * load.store_requests + rates.unbuffered_line * load.unbuffered
    stores = rates.box * load.boxes + line * load.tile_lines + _awkward_stores(load, rates)
    return rates.tile + stores


def _awkward_stores(load: Load, rates: Rates) -> float:
    swapping = rates.swapped_box * load.swapped * load.boxes
    return swapping + rates.direct_line * load.direct * load.tile_lines


def _reduction(load: Load, rates: Rates) -> float:
    gather = rates.gather + rates.gathered_line * 2 * load.strips * load.width
    reduce = rates.reduce + rates.reduced_line * load.result_bytes / ROW_BYTES
    split_k = (load.reduce_rounds > 0) * reduce + load.reduce_rounds * rates.reduce_round
    return load.parts * gather + split_k


def _at_once(overlap: float, *times: float) -> float:
    """Between the sum and the maximum: the higher the `overlap`, the nearer the maximum."""
    joined: float = sum(time**overlap for time in times) ** (1 / overlap)
    return joined


def _lost(distance: float) -> float:
    """The share of lines that are gone when asked for again, so many capacities later."""
    return distance**2 / (1 + distance**2)


def hopper_cost(config: HopperConfig, problem: Problem, device: Device) -> float:
    return nanoseconds(load_of(config, problem, device), FITTED)


def portable_cost(config: PortableConfig, problem: Problem, device: Device) -> float:
    """Waves times steps, each of which copies a tile in, reads its fragments and multiplies."""
    tiles = problem.batch * math.prod(config.grid(problem)) * config.splits
    m, n = config.tile_m, config.tile_n
    step = m * n + 16 * (m * (1 + config.warps_n) + n * (1 + config.warps_m))
    steps = ceil_div(problem.steps, config.splits) + config.stages
    return ceil_div(tiles, device.sms) * steps * step * (1.1 if config.splits > 1 else 1)
