// The Hopper GEMM: persistent and warp-specialised. One thread of the producer warpgroup fills the
// pipeline by TMA, with multicast across the cluster, and the consumer warpgroups run wgmma.
#pragma once

#include "gemm/schedule.cuh"
#include "gemm/sm90_epilogue.cuh"
#include "gemm/sm90_fp64_mainloop.cuh"
#include "gemm/sm90_mainloop.cuh"
#include "gemm/sm90_operand.cuh"
#include "gemm/stream_k.cuh"

namespace rankpin::gemm {

template <class T, class Out, Major kMajorA, Major kMajorB, int kTileM, int kTileN, int kConsumers,
          int kClusterM, int kClusterN, int kStages, int kStoreBuffers, int kDeferredSubtiles,
          bool kColumnMajor, bool kStreamK, bool kHasBeta>
struct Sm90Gemm : Kernel {
  static constexpr int kThreads = (1 + kConsumers) * kWarpgroupThreads;
  static constexpr int kClusterSize = kClusterM * kClusterN;
  static constexpr int kConsumerWarps = 4 * kConsumers;
  static constexpr int kMmasM = kTileM / kConsumers / 64;
  static_assert(kTileM == kConsumers * kMmasM * 64 && kStages >= 2);

  using A = Sm90Operand<T, kMajorA, kTileM, kClusterN>;
  using B = Sm90Operand<T, kMajorB, kTileN, kClusterM>;

  struct Params {
    OperandMaps a, b;
    TensorMap output_map;
    Output<Out> output;
    TileSchedule schedule;
    StreamKWorkspace stream_k;
    Evict evict_a, evict_b;
    int prefetch_k_tiles;
  };

  struct SharedStorage {
    struct {
      A a;
      B b;
    } stages[kStages];
    u8 store_buffers[kConsumerWarps * kStoreBuffers * Subtile<Out, kTileN>::kBytes + 8];
    Pipeline<kStages, kClusterSize> pipeline;
  };
  static constexpr int kSharedBytes = sizeof(SharedStorage);

  using Mainloop = gemm::Mainloop<T, SharedStorage, kStages, kMmasM, kTileN>;
  using Accumulator = Mainloop::Accumulator;

  // Small tiles fit in an even share of the registers.
  static constexpr int kAccumulatorSets = kMmasM + (Mainloop::kPromotes || sizeof(Out) > 2);
  static constexpr bool kReallocatesRegisters =
      kConsumers > 1 && kConsumers * kAccumulatorSets * kTileN > 256;
  static constexpr int kProducerRegisters = kConsumers == 2 ? 40 : 32;
  static constexpr int kConsumerRegisters = kConsumers == 2 ? 232 : 160;

  RANKPIN_DEVICE static void run(const Params& params) {
    SharedStorage& shared = shared_storage<SharedStorage>();
    const int warp = warp_index();
    if (warp == 0 && elect_one()) {
      params.a.whole.prefetch();
      params.b.whole.prefetch();
      if (kStoreBuffers) params.output_map.prefetch();
      shared.pipeline.init(kConsumerWarps);
    }
    launch_dependents();
    sync_barrier_init<kClusterSize>();

    if (warp < 4) {
      if constexpr (kReallocatesRegisters) warpgroup_reg_dealloc<kProducerRegisters>();
      if (warp == 0 && elect_one()) produce(params, shared);
    } else {
      if constexpr (kReallocatesRegisters) warpgroup_reg_alloc<kConsumerRegisters>();
      consume(params, shared, warp - 4);
    }
  }

  RANKPIN_DEVICE static int cluster_row() {
    return kClusterM > 1 ? u32(cluster_rank()) % kClusterM : 0;
  }
  RANKPIN_DEVICE static int cluster_column() {
    return kClusterN > 1 ? u32(cluster_rank()) / kClusterM : 0;
  }

  RANKPIN_DEVICE static TileScheduler<kStreamK> make_scheduler(const TileSchedule& schedule) {
    return {schedule, int(blockIdx.x / kClusterSize), int(gridDim.x / kClusterSize)};
  }

  RANKPIN_DEVICE static Coord origin_of(const TileSchedule& schedule, int index) {
    const TileCoord tile = schedule.locate(index);
    return {tile.matrix, (tile.row * kClusterM + cluster_row()) * kTileM,
            (tile.column * kClusterN + cluster_column()) * kTileN};
  }

  RANKPIN_DEVICE static void produce(const Params& params, SharedStorage& shared) {
    const TileSchedule& schedule = params.schedule;
    constexpr u16 kFirstColumn = (1 << kClusterM) - 1;
    constexpr u16 kFirstRow = ((1 << kClusterSize) - 1) / kFirstColumn;
    const u16 a_multicast_mask = kFirstRow << cluster_row();
    const u16 b_multicast_mask = kFirstColumn << cluster_column() * kClusterM;
    const u64 a_policy = l2_policy(params.evict_a), b_policy = l2_policy(params.evict_b);

    PipelineState<kStages> state;
    auto scheduler = make_scheduler(schedule);
    Tracer trace;
    int wave = 0;
    for (WorkTile work; scheduler.next(work); ++wave) {
      const Coord origin = origin_of(schedule, work.tile);
      const int batch = u32(origin.matrix) / schedule.splits;
      const typename A::Loader a(params.a, batch, origin.row, params.output.rows, cluster_column());
      const typename B::Loader b(params.b, batch, origin.column, params.output.columns,
                                 cluster_row());
      if (wave == 0) {
        prefetch(params, work, a, b);
        wait_on_dependencies();
        trace.start_producer();
      } else {
        trace.begin(Activity::kLoad);
      }

      // Reversing K in every other wave starts on what L2 saw last.
      const int direction = wave % 2 && work.k_tiles == schedule.k_tiles ? -1 : 1;
      int k_tile = work.first_k_tile + (direction < 0 ? work.k_tiles - 1 : 0);
#pragma unroll 1
      for (int left = work.k_tiles; left > 0; --left, k_tile += direction, state.advance()) {
        const int bytes = a.transaction_bytes + b.transaction_bytes;
        Mbarrier& full = shared.pipeline.producer_acquire(state, bytes, trace);
        a.load(shared.stages[state.stage].a, k_tile, a_multicast_mask, full, a_policy);
        b.load(shared.stages[state.stage].b, k_tile, b_multicast_mask, full, b_policy);
      }
    }
    trace.finish_producer();
    shared.pipeline.producer_tail(state);
  }

  // Into L2, while the previous kernel ends. Only one cluster requests each line, since requests
  // take L2 bandwidth too.
  RANKPIN_DEVICE static void prefetch(const Params& params, WorkTile work, const A::Loader& a,
                                      const B::Loader& b) {
    const TileSchedule& schedule = params.schedule;
    const TileCoord tile = schedule.locate(work.tile);
    const int k_tiles = min(params.prefetch_k_tiles, work.k_tiles);
#pragma unroll 1
    for (int i = tile.column; i < k_tiles; i += schedule.tiles_n) a.prefetch(work.first_k_tile + i);
#pragma unroll 1
    for (int i = tile.row; i < k_tiles; i += schedule.tiles_m) b.prefetch(work.first_k_tile + i);
  }

  RANKPIN_DEVICE static auto make_epilogue(const Params& params, SharedStorage& shared, int warp) {
    if constexpr (kStoreBuffers == 0) {
      return DirectEpilogue<Out, kMmasM, kTileN>{params.output};
    } else {
      return TmaEpilogue<Out, kColumnMajor, kMmasM, kTileN, kStoreBuffers, kDeferredSubtiles>(
          params.output_map, shared_address(shared.store_buffers), warp);
    }
  }

  RANKPIN_DEVICE static void consume(const Params& params, SharedStorage& shared, int warp) {
    const TileSchedule& schedule = params.schedule;
    auto epilogue = make_epilogue(params, shared, warp);
    Tracer trace;
    Mainloop mainloop(shared, warp / 4, trace);
    auto scheduler = make_scheduler(schedule);
    wait_on_dependencies();
    trace.start_consumer(kTileM / 64 * Mainloop::kQueuedCycles);

    for (WorkTile work; scheduler.next(work);) {
      Accumulator acc;
      Coord origin;
      trace.begin(Activity::kMultiply);
      mainloop.multiply(acc, work.k_tiles, [&](int k_tile) {
        epilogue.store_next();
        if (k_tile == work.k_tiles - 1) origin = origin_of(schedule, work.tile);
      });
      // Recorded afterwards, or the epilogue's fences would wait for the record's own store.
      TraceEvent storing = trace.event(Activity::kStore);
      epilogue.flush();
      origin.row += warp / 4 * kMmasM * 64 + warp % 4 * 16;
      if constexpr (kStreamK) {
        trace.record(storing);
        trace.begin(Activity::kReduce);
        if (!fixup(acc, params, work, warp)) continue;
        storing = trace.event(Activity::kStore);
      }
#pragma unroll
      for (int m = 0; m < kMmasM; ++m) {
        const Coord fragment_origin{origin.matrix, origin.row + 64 * m, origin.column};
        params.output.template scale<kSame<T, fp8>>(acc[m], fragment_origin);
        if constexpr (kHasBeta) params.output.add_source(acc[m], fragment_origin);
      }
      epilogue.store_tile(acc, origin);
      trace.record(storing);
    }
    epilogue.finish();
    trace.finish_consumer();
  }

  // Stream-K: true if `acc` is now the whole tile, false if it went to the tile's last cluster.
  RANKPIN_DEVICE static bool fixup(Accumulator& acc, const Params& params, WorkTile work,
                                   int warp) {
    const TileSchedule& schedule = params.schedule;
    int slot = blockIdx.x * kConsumerWarps + warp;
    if (work.first_k_tile + work.k_tiles < schedule.k_tiles) {
      params.stream_k.store_partial(slot, acc);
      return false;
    }
#pragma unroll 1
    for (int missing = work.first_k_tile; missing > 0; missing -= schedule.k_tiles_per_cluster) {
      slot -= kClusterSize * kConsumerWarps;
      params.stream_k.add_partial(slot, acc);
    }
    return true;
  }
};

}  // namespace rankpin::gemm
