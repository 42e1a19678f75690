"""The Hopper GEMM's cost model: a configuration's time. Only the order that it gives matters."""

import math
from dataclasses import dataclass

import numpy as np

from rankpin.kernels.matmul.cost_features import Array, ConfigTable, Work
from rankpin.kernels.matmul.problem import ROW_BYTES
from rankpin.kernels.matmul.split_k import LOADS_IN_FLIGHT


@dataclass(frozen=True)
class Constants:
    """Fitted on an H100 by benchmarks/gemm_fit.py. A line is a cache line of 128 bytes."""

    # The mainloop
    cycle_ns: float = 0.523
    power_throttle_ns_per_cycle: float = 0.0693  # more, when every SM multiplies
    fp8_promotion_cycles: float = 73.7
    min_k_tile_ns: float = 115.0
    sm_fill_ns_per_line: float = 0.786
    sm_fill_lines_per_misaligned_row: float = 0.269  # more
    load_latency_ns: float = 772.0
    latency_share_per_cluster_peer: float = 0.0127  # more
    prefilled_k_tiles_per_stage: float = 1.17  # which wait for no earlier load
    # L2, and the merging of nearby SMs' requests for one line
    l2_ns_per_line: float = 0.016  # for the whole GPU
    l2_share_lost_with_idle_sms: float = 0.632  # of their bandwidth, which the others cannot use
    l2_lines_per_misaligned_row: float = 0.335  # more
    l2_same_line_ns_per_request: float = 1.09
    merging_clusters_fast: float = 35.2  # for the operand that changes from cluster to cluster
    merging_clusters_slow: float = 24.6
    merging_share_multicast: float = 0.0555
    merging_share_stream_k: float = 0.0383
    merging_share_misaligned: float = 0.0539
    merging_half_life_k_tiles: float = 43.5  # after which half of the clusters are out of step
    min_unmerged_share: float = 0.281
    # DRAM
    dram_exposed_share: float = 0.562  # of its time: the rest is alike for all configurations
    dram_slowdown_idle_sms: float = 0.154  # with no SM at work
    dram_overfetch_misaligned_row: float = 0.107
    dram_overfetch_split_line: float = 0.151
    stream_k_exposed_miss_share: float = 0.612
    stream_k_half_miss_distance_l2_sizes: float = 0.251
    # The epilogue
    epilogue_ns: float = 301.0
    epilogue_ns_per_box: float = 43.3
    store_ns_per_request: float = 0.376
    unbuffered_store_ns_per_line: float = 1.51
    transpose_ns_per_box: float = 10.9
    direct_store_ns_per_line: float = 4.0
    # The start and end of a launch
    launch_ns: float = 594.0
    cluster_launch_ns: float = 322.0  # more
    first_load_ns_per_line: float = 2.21
    last_epilogue_ns_per_box: float = 59.5
    last_store_ns_per_line: float = 0.0276  # for the whole GPU
    blocked_next_launch_ns: float = 331.0
    # Stream-K's fixup and split-K's reduction
    fixup_ns: float = 335.0
    fixup_ns_per_line: float = 3.87
    reduce_launch_ns: float = 1210.0
    reduce_ns_per_round: float = 233.0
    reduce_ns_per_line: float = 0.0622


FITTED = Constants()

# Not fitted, since contenders that take short turns share one clock. At the power limit, loads
# take energy from the tensor cores: in spans of 0.2 s, 128×256 tiles ran 3.3% slower on 384 lines
# a k-tile than, with multicast, on 256. Only products that are long enough to matter are charged.
_THROTTLE_NS_PER_LINE = 0.19
_FREE_LINES_PER_CYCLE = 0.25  # into an SM; larger clusters, which load fewer, gained nothing
_HALF_THROTTLED_CYCLES = 2e5


def nanoseconds(table: ConfigTable, work: Work, gpu: Constants = FITTED) -> Array:
    """For each row. The full waves and the tail are two phases, along a first axis."""
    has_tail = work.tail_clusters > 0
    final_clusters = np.where(has_tail, work.tail_clusters, table.resident_clusters)
    final_blocks = final_clusters * table.cluster_blocks
    clusters = np.array((table.resident_clusters, work.tail_clusters))
    k_tiles = np.array((work.full_waves * work.k_tiles, work.tail_k_tiles))

    compute = k_tiles * _k_tile(table, work, gpu, clusters, k_tiles.sum(axis=0))
    slow_stores = gpu.transpose_ns_per_box * table.swapped * table.boxes
    slow_stores += gpu.direct_store_ns_per_line * table.stores_directly * work.tile_lines
    inner_epilogues = np.where(has_tail, work.full_waves, work.full_waves - 1)
    compute[0] += inner_epilogues * (_epilogue(table, work, gpu) + slow_stores)
    dram = _dram(table, work, gpu, clusters * k_tiles, final_blocks)
    waves = _overlapped(4, compute, dram).sum(axis=0)

    start = gpu.launch_ns + np.where(table.cluster_blocks > 1, gpu.cluster_launch_ns, 0)
    start += gpu.first_load_ns_per_line * work.sm_lines
    end = gpu.last_epilogue_ns_per_box * table.boxes + slow_stores
    end += gpu.last_store_ns_per_line * final_blocks * work.tile_lines
    is_crowded = (2 * work.launched_clusters * table.cluster_blocks > table.sms) | (work.splits > 1)
    end += np.where(is_crowded, gpu.blocked_next_launch_ns, 0)
    return start + waves + _reduction(table, work, gpu) + end


def _k_tile(table: ConfigTable, work: Work, gpu: Constants, clusters: Array, count: Array) -> Array:
    """In each phase, for a block that has `count` of them in all."""
    mma_cycles = table.mmas_m * 2 * table.tile_n + gpu.fp8_promotion_cycles * table.promotes
    shared_memory_cycles = table.mmas_m * (64 + table.tile_n)
    throttled_share = count * mma_cycles / (count * mma_cycles + _HALF_THROTTLED_CYCLES)
    charged_lines = (
        work.lines.sum(axis=0) / mma_cycles - _FREE_LINES_PER_CYCLE * table.cluster_blocks
    )
    throttle = _THROTTLE_NS_PER_LINE * throttled_share * np.maximum(charged_lines, 0)
    throttle += gpu.power_throttle_ns_per_cycle * table.cluster_blocks
    cycle = gpu.cycle_ns + throttle * clusters / table.sms

    unmerged = _unmerged_share(table, work, gpu)
    misaligned = work.lines * table.misaligned_share
    l2_lines = (unmerged * (work.lines + gpu.l2_lines_per_misaligned_row * misaligned)).sum(axis=1)
    idle_clusters = gpu.l2_share_lost_with_idle_sms * (table.resident_clusters - clusters)
    same_line_requests = (unmerged * (work.requests_per_line / work.distinct_tiles)).max(axis=1)

    misaligned_rows = (misaligned * table.multicast_blocks).sum(axis=0) / table.cluster_blocks
    sm_lines = work.sm_lines + gpu.sm_fill_lines_per_misaligned_row * misaligned_rows
    latency = 1 + gpu.latency_share_per_cluster_peer * (table.cluster_blocks - 1)
    waiting_share = count / (count + gpu.prefilled_k_tiles_per_stage * table.stages)
    return _overlapped(
        8,
        gpu.min_k_tile_ns,
        gpu.sm_fill_ns_per_line * sm_lines,
        gpu.load_latency_ns * latency * waiting_share / (table.stages - 1),
        cycle * mma_cycles,
        cycle * shared_memory_cycles,
        gpu.l2_ns_per_line * l2_lines * (clusters + idle_clusters),
        gpu.l2_same_line_ns_per_request * same_line_requests * clusters,
    )


def _unmerged_share(table: ConfigTable, work: Work, gpu: Constants) -> Array:
    """By phase and operand: of a cluster's requests, those that no neighbour's request serves."""
    nearby = np.where(work.is_fast, gpu.merging_clusters_fast, gpu.merging_clusters_slow)
    reusing_share = np.maximum(work.launched_clusters - work.distinct_tiles, 0) / table.sms
    merged = nearby * reusing_share / work.distinct_tiles
    merged *= np.exp(math.log(gpu.merging_share_misaligned) * table.misaligned_share)
    merged *= np.where(table.multicast_blocks > 1, gpu.merging_share_multicast, 1)
    merged /= 1 + work.k_tiles / gpu.merging_half_life_k_tiles
    in_tail = merged * np.where(work.stagger > 0, gpu.merging_share_stream_k, 1)
    return gpu.min_unmerged_share + (1 - gpu.min_unmerged_share) / (1 + np.array((merged, in_tail)))


def _dram(
    table: ConfigTable, work: Work, gpu: Constants, loads: Array, final_blocks: Array
) -> Array:
    """In each phase, given the k-tiles that all clusters load in it."""
    split_share = table.min_lines / work.lines  # of lines, that two clusters each need a piece of
    overfetch = gpu.dram_overfetch_misaligned_row + gpu.dram_overfetch_split_line * split_share
    fetched = (work.operand_bytes * (1 + overfetch * table.misaligned_share)).sum(axis=0)
    dram_bytes = loads * (fetched / loads.sum(axis=0))

    # Stream-K's clusters ask for the lines that they share at different times, so some miss L2.
    shared_bytes = ROW_BYTES * loads[1] * (work.lines * (1 - 1 / work.tiles[::-1])).sum(axis=0)
    drift = np.minimum(work.stagger, work.tail_k_tiles / work.tiles.max(axis=0))
    distance = ROW_BYTES * drift * work.launched_clusters * work.lines.sum(axis=0) / table.l2_bytes
    odds = np.square(distance / gpu.stream_k_half_miss_distance_l2_sizes)
    dram_bytes[1] += gpu.stream_k_exposed_miss_share * shared_bytes * odds / (1 + odds)

    idle_share = (1 - final_blocks / table.sms) / (1 + work.full_waves)
    byte_ns = (1 + gpu.dram_slowdown_idle_sms * idle_share) / table.dram_bytes_per_ns
    return dram_bytes * (gpu.dram_exposed_share * byte_ns)


def _epilogue(table: ConfigTable, work: Work, gpu: Constants) -> Array:
    line_ns = gpu.store_ns_per_request * (table.box_requests_per_line + work.misaligned_store_share)
    line_ns += gpu.unbuffered_store_ns_per_line * table.unbuffered_share
    return gpu.epilogue_ns + gpu.epilogue_ns_per_box * table.boxes + line_ns * work.tile_lines


def _reduction(table: ConfigTable, work: Work, gpu: Constants) -> Array:
    fixup = gpu.fixup_ns + gpu.fixup_ns_per_line * 2 * table.mmas_m * table.tile_n
    fixups = np.ceil(work.k_tiles / np.maximum(work.tail_k_tiles, 1))
    split_k = gpu.reduce_launch_ns + gpu.reduce_ns_per_line * work.result_lines
    split_k += gpu.reduce_ns_per_round * np.ceil(work.splits / LOADS_IN_FLIGHT)
    return np.where(table.stream_k, fixups * fixup, np.where(work.splits > 1, split_k, 0))


def _overlapped(norm: int, *times: Array) -> Array:
    """Of units that work at once: between the sum and, for a higher norm, the maximum.

    The norm is a power of two, since squares and roots cost far less than NumPy's `power`.
    """
    total = 0.0
    for time in times:
        for _ in range(norm.bit_length() - 1):
            time = time * time
        total = total + time
    for _ in range(norm.bit_length() - 1):
        total = np.sqrt(total)
    return total
