"""The Hopper GEMM's cost model: a configuration's time. Only the order that it gives matters."""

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
_HALF_THROTTLED_CYCLES = 2e5


class CostModel:
    """The terms that do not depend on a problem's sizes are worked out once."""

    def __init__(self, table: ConfigTable, gpu: Constants = FITTED) -> None:
        self.table, self._gpu = table, gpu
        cycles = table.mmas_m * 2 * table.tile_n + gpu.fp8_promotion_cycles * table.promotes
        shared_memory_cycles = table.mmas_m * (64 + table.tile_n)
        self._mma_cycles = cycles
        self._cycles_8 = _power_8(cycles) + _power_8(shared_memory_cycles)
        self._sm_share = table.cluster_blocks / table.sms
        peers = table.cluster_blocks - 1
        latency = gpu.load_latency_ns * (1 + gpu.latency_share_per_cluster_peer * peers)
        self._latency_ns = latency / (table.stages - 1)
        self._prefilled_k_tiles = gpu.prefilled_k_tiles_per_stage * table.stages

        self._merging = gpu.merging_share_misaligned**table.misaligned_share / table.sms
        self._merging *= np.where(table.multicast_blocks > 1, gpu.merging_share_multicast, 1)
        l2_lines = 1 + gpu.l2_lines_per_misaligned_row * table.misaligned_share
        self._l2_ns_per_line = gpu.l2_ns_per_line * l2_lines
        self._idle_l2_clusters = gpu.l2_share_lost_with_idle_sms * table.resident_clusters
        misaligned_rows = table.misaligned_share * table.multicast_blocks / table.cluster_blocks
        self._extra_sm_lines = gpu.sm_fill_lines_per_misaligned_row * misaligned_rows

        self._dram_ns_per_byte = gpu.dram_exposed_share / table.dram_bytes_per_ns
        self._overfetch = 1 + gpu.dram_overfetch_misaligned_row * table.misaligned_share
        self._split_lines = gpu.dram_overfetch_split_line * table.misaligned_share * table.min_lines
        self._half_miss_lines = (
            gpu.stream_k_half_miss_distance_l2_sizes * table.l2_bytes / ROW_BYTES
        )

        transposing = gpu.transpose_ns_per_box * table.swapped * table.boxes
        self._direct_ns_per_line = gpu.direct_store_ns_per_line * table.stores_directly
        self._epilogue_ns = gpu.epilogue_ns + gpu.epilogue_ns_per_box * table.boxes + transposing
        self._store_ns_per_line = (
            gpu.store_ns_per_request * table.box_requests_per_line
            + gpu.unbuffered_store_ns_per_line * table.unbuffered_share
            + self._direct_ns_per_line
        )
        self._is_split = np.minimum(table.split_clusters, 1)
        self._fixed_ns = (
            gpu.launch_ns
            + gpu.cluster_launch_ns * np.minimum(peers, 1)
            + gpu.last_epilogue_ns_per_box * table.boxes
            + transposing
            + gpu.reduce_launch_ns * self._is_split
        )
        partial_lines = 2 * table.mmas_m * table.tile_n
        self._fixup_ns = table.stream_k * (gpu.fixup_ns + gpu.fixup_ns_per_line * partial_lines)

    def nanoseconds(self, work: Work) -> Array:
        table, gpu = self.table, self._gpu
        has_tail = work.tail_clusters > 0.0
        final_clusters = np.where(has_tail, work.tail_clusters, table.resident_clusters)
        full_k_tiles = work.full_waves * work.k_tiles

        # The full waves and then the tail, each overlapped with its share of the DRAM traffic.
        clusters = np.array((table.resident_clusters, work.tail_clusters))
        k_tiles = np.array((full_k_tiles, work.tail_k_tiles))
        compute = k_tiles * self._k_tile_ns(work, clusters, full_k_tiles + work.tail_k_tiles)
        line_ns = self._store_ns_per_line + gpu.store_ns_per_request * work.misaligned_store_share
        inner_epilogues = work.full_waves + has_tail - 1.0
        compute[0] += inner_epilogues * (self._epilogue_ns + line_ns * work.tile_lines)
        dram = self._dram_ns(work, clusters * k_tiles, final_clusters)
        phases = np.sqrt(np.sqrt(np.square(np.square(compute)) + np.square(np.square(dram))))

        last_line_ns = gpu.last_store_ns_per_line * final_clusters * table.cluster_blocks
        rounds = np.ceil(work.splits / LOADS_IN_FLIGHT)
        split_k = rounds * gpu.reduce_ns_per_round + work.result_lines * gpu.reduce_ns_per_line
        blocks_next_launch = work.launched_clusters * self._sm_share + self._is_split > 0.5
        return (
            self._fixed_ns
            + gpu.first_load_ns_per_line * work.sm_lines
            + phases[0]
            + phases[1]
            + (last_line_ns + self._direct_ns_per_line) * work.tile_lines
            + self._fixup_ns * np.ceil(work.k_tiles / np.maximum(work.tail_k_tiles, 1.0))
            + self._is_split * split_k
            + np.where(blocks_next_launch, gpu.blocked_next_launch_ns, 0.0)
        )

    def _k_tile_ns(self, work: Work, clusters: Array, all_k_tiles: Array) -> Array:
        """In each phase. The units that work at once are joined by an 8-norm, a soft maximum."""
        gpu = self._gpu
        # Nearby clusters' requests for one line merge on their way to L2, while they keep in step.
        nearby = np.where(work.is_fast, gpu.merging_clusters_fast, gpu.merging_clusters_slow)
        merged = (
            nearby * self._merging * np.maximum(work.launched_clusters - work.distinct_tiles, 0.0)
        )
        merged /= work.distinct_tiles * (1.0 + work.k_tiles / gpu.merging_half_life_k_tiles)
        staggered = np.where(work.stagger, gpu.merging_share_stream_k, 1.0)
        merged = np.array((merged, merged * staggered))  # by phase and operand
        unmerged = gpu.min_unmerged_share + (1 - gpu.min_unmerged_share) / (1.0 + merged)

        l2_ns = unmerged * (work.lines * self._l2_ns_per_line)
        l2_clusters = (1 - gpu.l2_share_lost_with_idle_sms) * clusters + self._idle_l2_clusters
        requests = unmerged * (work.requests_per_line / work.distinct_tiles)
        queue = np.maximum(requests[:, 0], requests[:, 1]) * clusters
        cycle_ns = gpu.cycle_ns + gpu.power_throttle_ns_per_cycle * self._sm_share * clusters
        cycles = all_k_tiles * self._mma_cycles
        throttle = _THROTTLE_NS_PER_LINE * cycles / (cycles + _HALF_THROTTLED_CYCLES)
        lines_per_cycle = (work.lines[0] + work.lines[1]) / self._mma_cycles / self.table.sms
        cycle_ns += throttle * lines_per_cycle * clusters
        extra_lines = self._extra_sm_lines * work.lines
        fill_ns = gpu.sm_fill_ns_per_line * (work.sm_lines + extra_lines[0] + extra_lines[1])
        latency_ns = self._latency_ns * all_k_tiles / (all_k_tiles + self._prefilled_k_tiles)

        l2, same_line, cycle = _power_8(
            np.array(
                (
                    (l2_ns[:, 0] + l2_ns[:, 1]) * l2_clusters,
                    gpu.l2_same_line_ns_per_request * queue,
                    cycle_ns,
                )
            )
        )
        fill, latency = _power_8(np.array((fill_ns, latency_ns)))
        total = l2 + same_line + cycle * self._cycles_8 + (fill + latency + gpu.min_k_tile_ns**8)
        return np.sqrt(np.sqrt(np.sqrt(total)))

    def _dram_ns(self, work: Work, loads: Array, final_clusters: Array) -> Array:
        """In each phase, given the k-tiles that all clusters load in it."""
        gpu = self._gpu
        fetched = work.operand_bytes * (self._overfetch + self._split_lines / work.lines)
        idle_share = (1.0 - final_clusters * self._sm_share) / (1.0 + work.full_waves)
        dram_bytes = loads * ((fetched[0] + fetched[1]) / (loads[0] + loads[1]))
        # Stream-K's clusters ask for the lines that they share at different times, so some miss L2.
        shared = work.lines - work.lines / work.tiles[::-1]
        drift = np.minimum(work.stagger, work.tail_k_tiles / np.maximum(*work.tiles))
        distance = drift * work.launched_clusters * (work.lines[0] + work.lines[1])
        distance = np.square(distance / self._half_miss_lines)
        missed_lines = loads[1] * (shared[0] + shared[1]) * distance / (1.0 + distance)
        dram_bytes[1] += gpu.stream_k_exposed_miss_share * ROW_BYTES * missed_lines
        return dram_bytes * (
            self._dram_ns_per_byte * (1.0 + gpu.dram_slowdown_idle_sms * idle_share)
        )


def _power_8(value: Array) -> Array:
    return np.square(np.square(np.square(value)))
