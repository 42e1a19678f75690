"""The Hopper GEMM's cost model: a configuration's time. Only the order that it gives matters."""

from dataclasses import dataclass

from rankpin.kernels.matmul.cost_features import Features, OperandTraffic, features_of
from rankpin.kernels.matmul.hopper_config import HopperConfig
from rankpin.kernels.matmul.problem import ROW_BYTES, Problem
from rankpin.kernels.runtime.device import Device


@dataclass(frozen=True)
class Constants:
    """Fitted on an H100 by benchmarks/gemm_fit.py. A line is a cache line of 128 bytes."""

    # The mainloop
    cycle_ns: float = 0.512
    power_throttle_ns_per_cycle: float = 0.195  # more, when every SM multiplies
    fp8_promotion_cycles: float = 73.7
    min_k_tile_ns: float = 131.0
    sm_fill_ns_per_line: float = 0.763
    sm_fill_lines_per_misaligned_row: float = 0.265  # more
    load_latency_ns: float = 1000.0
    latency_share_per_cluster_peer: float = 0.111  # more
    prefilled_k_tiles_per_stage: float = 0.996  # which wait for no earlier load
    mainloop_overlap_exponent: float = 9.39
    # L2, and the merging of nearby SMs' requests for one line
    l2_ns_per_line: float = 0.0201  # for the whole GPU
    l2_share_lost_with_idle_sms: float = 0.351  # of their bandwidth, which the others cannot use
    l2_lines_per_misaligned_row: float = 0.104  # more
    l2_same_line_ns_per_request: float = 0.609
    merging_clusters_fast_operand: float = 28.0
    merging_clusters_slow_operand: float = 34.8
    merging_share_multicast: float = 0.0644
    merging_share_stream_k: float = 0.175
    merging_share_misaligned: float = 0.0608
    merging_half_life_k_tiles: float = 543.0  # after which half of the clusters are out of step
    min_unmerged_share: float = 0.257
    # DRAM
    dram_efficiency: float = 0.995
    dram_slowdown_idle_sms: float = 0.155  # with no SM at work
    dram_overfetch_misaligned_row: float = 0.133
    dram_overfetch_split_line: float = 0.566
    stream_k_exposed_miss_share: float = 0.538
    stream_k_half_miss_distance_l2_sizes: float = 0.416
    dram_overlap_exponent: float = 4.93
    # The epilogue
    epilogue_ns: float = 352.0
    epilogue_ns_per_box: float = 62.4
    store_ns_per_request: float = 0.202
    unbuffered_store_ns_per_line: float = 2.07
    transpose_ns_per_box: float = 25.1
    direct_store_ns_per_line: float = 4.0
    # The start and end of a launch
    launch_ns: float = 909.0
    cluster_launch_ns: float = 185.0  # more
    first_load_ns_per_line: float = 3.21
    last_epilogue_ns_per_box: float = 57.3
    last_store_ns_per_line: float = 0.0208  # for the whole GPU
    blocked_next_launch_ns: float = 414.0
    # Stream-K's fixup and split-K's reduction
    fixup_ns: float = 339.0
    fixup_ns_per_line: float = 1.88
    reduce_launch_ns: float = 613.0
    reduce_ns_per_round: float = 367.0
    reduce_ns_per_line: float = 0.0542


FITTED = Constants()


def estimate(config: HopperConfig, problem: Problem, device: Device) -> float:
    return nanoseconds(features_of(config, problem, device), FITTED)


def nanoseconds(work: Features, gpu: Constants) -> float:
    """Features that are 0 or 1 stand in for branches, so that every one can be an array."""
    start = gpu.launch_ns + gpu.cluster_launch_ns * work.has_clusters
    start += gpu.first_load_ns_per_line * work.sm_lines
    end = gpu.last_epilogue_ns_per_box * work.boxes + _slow_stores(work, gpu)
    end += gpu.last_store_ns_per_line * work.final_blocks * work.tile_lines
    end += _reduction(work, gpu) + gpu.blocked_next_launch_ns * work.blocks_next_launch
    return start + _waves(work, gpu) + end


def _waves(work: Features, gpu: Constants) -> float:
    """The full waves and then the tail, each overlapped with its share of the DRAM traffic."""
    full = work.full_waves * work.k_tiles * _k_tile(work.resident_clusters, 1, work, gpu)
    full += work.inner_epilogues * _epilogue(work, gpu)
    merging = gpu.merging_share_stream_k**work.staggered
    tail = work.tail_k_tiles * _k_tile(work.tail_clusters, merging, work, gpu)

    idle_share = (1 - work.final_blocks / work.sms) / (1 + work.full_waves)
    waste = gpu.dram_slowdown_idle_sms * idle_share
    waste += gpu.dram_overfetch_misaligned_row * work.misaligned_share
    waste += gpu.dram_overfetch_split_line * work.split_line_share
    byte_ns = (1 + waste) / (gpu.dram_efficiency * work.dram_bytes_per_ns)
    distance = work.reuse_distance_bytes / gpu.stream_k_half_miss_distance_l2_sizes / work.l2_bytes
    missed_bytes = work.stream_k_reused_bytes * distance**2 / (1 + distance**2)

    dram = byte_ns * work.operand_bytes
    tail_work = work.tail_clusters * work.tail_k_tiles
    tail_share = tail_work / (tail_work + work.full_waves * work.resident_clusters * work.k_tiles)
    tail_dram = dram * tail_share + byte_ns * gpu.stream_k_exposed_miss_share * missed_bytes
    power = gpu.dram_overlap_exponent
    return _overlapped(power, full, dram * (1 - tail_share)) + _overlapped(power, tail, tail_dram)


def _k_tile(clusters: float, merging: float, work: Features, gpu: Constants) -> float:
    merging = merging / (1 + work.k_tiles / gpu.merging_half_life_k_tiles)
    l2_lines, misaligned_rows, queues = 0.0, 0.0, []
    for operand, nearby in (
        (work.fast_operand, gpu.merging_clusters_fast_operand),
        (work.slow_operand, gpu.merging_clusters_slow_operand),
    ):
        share = _unmerged_share(operand, nearby * merging, gpu)
        misaligned = operand.lines * operand.misaligned_share
        l2_lines += share * (operand.lines + gpu.l2_lines_per_misaligned_row * misaligned)
        misaligned_rows += misaligned * operand.multicast_blocks / work.cluster_blocks
        queues.append(share * operand.requests_per_line * clusters / operand.distinct_tiles)
    busy_share = clusters * work.cluster_blocks / work.sms
    cycle_ns = gpu.cycle_ns + gpu.power_throttle_ns_per_cycle * busy_share
    mma_cycles = work.mmas_m * 2 * work.tile_n + gpu.fp8_promotion_cycles * work.promotes
    shared_memory_cycles = work.mmas_m * (64 + work.tile_n)
    sm_lines = work.sm_lines + gpu.sm_fill_lines_per_misaligned_row * misaligned_rows
    l2_clusters = clusters + gpu.l2_share_lost_with_idle_sms * (work.resident_clusters - clusters)
    latency = gpu.load_latency_ns
    latency *= 1 + gpu.latency_share_per_cluster_peer * (work.cluster_blocks - 1)
    k_tiles = work.full_waves * work.k_tiles + work.tail_k_tiles
    waiting_share = k_tiles / (k_tiles + gpu.prefilled_k_tiles_per_stage * work.stages)
    return _overlapped(
        gpu.mainloop_overlap_exponent,
        gpu.min_k_tile_ns,
        cycle_ns * mma_cycles,
        cycle_ns * shared_memory_cycles,
        gpu.sm_fill_ns_per_line * sm_lines,
        gpu.l2_ns_per_line * l2_lines * l2_clusters,
        *(gpu.l2_same_line_ns_per_request * queue for queue in queues),
        latency / (work.stages - 1) * waiting_share,
    )


def _unmerged_share(operand: OperandTraffic, nearby_clusters: float, gpu: Constants) -> float:
    """The share of a cluster's requests that no neighbour's request for the same line serves."""
    merging = gpu.merging_share_multicast**operand.is_multicast
    merging *= gpu.merging_share_misaligned**operand.misaligned_share
    merged = nearby_clusters * operand.reusing_sm_share * merging
    distinct: float = operand.distinct_tiles / (operand.distinct_tiles + merged)
    return gpu.min_unmerged_share + (1 - gpu.min_unmerged_share) * distinct


def _epilogue(work: Features, gpu: Constants) -> float:
    line_ns = gpu.store_ns_per_request * work.store_requests_per_line
    line_ns += gpu.unbuffered_store_ns_per_line * work.unbuffered_share
    stores = gpu.epilogue_ns_per_box * work.boxes + line_ns * work.tile_lines
    return gpu.epilogue_ns + stores + _slow_stores(work, gpu)


def _slow_stores(work: Features, gpu: Constants) -> float:
    transposing = gpu.transpose_ns_per_box * work.swapped * work.boxes
    return transposing + gpu.direct_store_ns_per_line * work.stores_directly * work.tile_lines


def _reduction(work: Features, gpu: Constants) -> float:
    fixup = gpu.fixup_ns + gpu.fixup_ns_per_line * 2 * work.mmas_m * work.tile_n
    reduce = gpu.reduce_launch_ns + gpu.reduce_ns_per_line * work.result_bytes / ROW_BYTES
    split_k = work.is_split * reduce + work.reduce_rounds * gpu.reduce_ns_per_round
    return work.fixup_parts * fixup + split_k


def _overlapped(exponent: float, *times: float) -> float:
    """A p-norm: the sum for an exponent of 1, and nearer the maximum the higher it is."""
    joined: float = sum(time**exponent for time in times) ** (1 / exponent)
    return joined
