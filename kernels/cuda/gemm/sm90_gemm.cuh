// The Hopper GEMM. Blocks are persistent and their warpgroups specialised: one thread of the first
// feeds a ring of stages by TMA, sharing loads across the cluster, and the others multiply.
#pragma once

#include "gemm/schedule.cuh"
#include "gemm/sm90_epilogue.cuh"
#include "gemm/sm90_mainloop.cuh"
#include "gemm/sm90_operand.cuh"
#include "gemm/stream_k.cuh"

namespace rankpin::gemm {

template <class T, class Out, Major kMajorA, Major kMajorB, int kTileM, int kTileN, int kConsumers,
          int kClusterM, int kClusterN, int kStages, int kStoreBuffers, int kHeldBoxes,
          bool kByColumns, bool kStreamK, bool kBlends>
struct Sm90Gemm : Kernel {
  static constexpr int kThreads = (1 + kConsumers) * kWarpgroupThreads;
  static constexpr int kClusterBlocks = kClusterM * kClusterN;
  static constexpr int kConsumerWarps = 4 * kConsumers;
  static constexpr int kStrips = kTileM / kConsumers / 64;
  static_assert(kTileM == kConsumers * kStrips * 64 && kStages >= 2);

  using A = Sm90Operand<T, kMajorA, kTileM, kClusterN>;
  using B = Sm90Operand<T, kMajorB, kTileN, kClusterM>;

  struct Params {
    OperandMaps a, b;
    TensorMap staged_output;
    Output<Out> output;
    Schedule schedule;
    Handover handover;
    Evict evict_a, evict_b;
    int prefetch_steps;
  };

  struct Storage {
    struct {
      A a;
      B b;
    } stages[kStages];
    u8 store_buffers[kConsumerWarps * kStoreBuffers * Box<Out, kTileN>::kBytes + 8];
    Pipeline<kStages, kClusterBlocks> pipeline;
  };
  static constexpr int kSharedBytes = sizeof(Storage);

  using Loop = Mainloop<T, Storage, kStages, kStrips, kTileN>;
  using Sums = Loop::Sums;

  // Small tiles fit in an even share of the registers.
  static constexpr int kSumsPerColumn = kStrips + (Loop::kPromotes || sizeof(Out) > 2);
  static constexpr bool kMovesRegisters =
      kConsumers > 1 && kConsumers * kSumsPerColumn * kTileN > 256;
  static constexpr int kProducerRegisters = kConsumers == 2 ? 40 : 32;
  static constexpr int kConsumerRegisters = kConsumers == 2 ? 232 : 160;

  __device__ __forceinline__ static void run(const Params& params) {
    Storage& shared = shared_storage<Storage>();
    const int warp = warp_index();
    if (warp == 0 && elect_one()) {
      params.a.whole.prefetch();
      params.b.whole.prefetch();
      if (kStoreBuffers) params.staged_output.prefetch();
      shared.pipeline.init(kConsumerWarps);
    }
    let_next_kernel_start();
    publish_barriers<kClusterBlocks>();

    if (warp < 4) {
      if constexpr (kMovesRegisters) shrink_registers<kProducerRegisters>();
      if (warp == 0 && elect_one()) produce(params, shared);
    } else {
      if constexpr (kMovesRegisters) grow_registers<kConsumerRegisters>();
      consume(params, shared, warp - 4);
    }
  }

  __device__ __forceinline__ static int cluster_row() {
    return kClusterM > 1 ? u32(block_in_cluster()) % kClusterM : 0;
  }
  __device__ __forceinline__ static int cluster_column() {
    return kClusterN > 1 ? u32(block_in_cluster()) / kClusterM : 0;
  }

  __device__ __forceinline__ static Walk<kStreamK> start_walk(const Schedule& schedule) {
    return {schedule, int(blockIdx.x / kClusterBlocks), int(gridDim.x / kClusterBlocks)};
  }

  __device__ __forceinline__ static Place corner_of(const Schedule& schedule, int unit) {
    const Tile tile = schedule.locate(unit);
    return {tile.layer, (tile.row * kClusterM + cluster_row()) * kTileM,
            (tile.column * kClusterN + cluster_column()) * kTileN};
  }

  __device__ __forceinline__ static void produce(const Params& params, Storage& shared) {
    const Schedule& schedule = params.schedule;
    constexpr u16 kFirstColumn = (1 << kClusterM) - 1;
    constexpr u16 kFirstRow = ((1 << kClusterBlocks) - 1) / kFirstColumn;
    const u16 a_sharers = kFirstRow << cluster_row();
    const u16 b_sharers = kFirstColumn << cluster_column() * kClusterM;
    const u64 a_policy = l2_policy(params.evict_a), b_policy = l2_policy(params.evict_b);

    Cursor<kStages> at;
    auto walk = start_walk(schedule);
    int round = 0;
    for (Work work; walk.next(work); ++round) {
      const Place corner = corner_of(schedule, work.unit);
      const int batch = u32(corner.matrix) / schedule.splits;
      const typename A::Loader a(params.a, batch, corner.row, params.output.rows, cluster_column());
      const typename B::Loader b(params.b, batch, corner.column, params.output.columns,
                                 cluster_row());
      if (round == 0) {
        prefetch(params, work, a, b);
        wait_for_earlier_kernels();
      }

      // Going back along K in every other round starts with what L2 saw last.
      const int direction = round % 2 && work.steps == schedule.steps ? -1 : 1;
      int step = work.first_step + (direction < 0 ? work.steps - 1 : 0);
#pragma unroll 1
      for (int left = work.steps; left > 0; --left, step += direction, at.advance()) {
        Barrier& full = shared.pipeline.acquire(at, a.arriving_bytes + b.arriving_bytes);
        a.load(shared.stages[at.stage].a, step, a_sharers, full, a_policy);
        b.load(shared.stages[at.stage].b, step, b_sharers, full, b_policy);
      }
    }
    shared.pipeline.drain(at);
  }

  // While the kernel before this one ends. Each line is asked for by one cluster only, since
  // requests take L2's time too.
  __device__ __forceinline__ static void prefetch(const Params& params, Work work,
                                                  const A::Loader& a, const B::Loader& b) {
    const Schedule& schedule = params.schedule;
    const Tile tile = schedule.locate(work.unit);
    const int steps = min(params.prefetch_steps, work.steps);
#pragma unroll 1
    for (int i = tile.column; i < steps; i += schedule.columns) a.prefetch(work.first_step + i);
#pragma unroll 1
    for (int i = tile.row; i < steps; i += schedule.rows) b.prefetch(work.first_step + i);
  }

  __device__ __forceinline__ static auto make_store(const Params& params, Storage& shared,
                                                    int warp) {
    if constexpr (kStoreBuffers == 0) {
      return DirectStore<Out, kStrips, kTileN>{params.output};
    } else {
      return StagedStore<Out, kByColumns, kStrips, kTileN, kStoreBuffers, kHeldBoxes>(
          params.staged_output, shared_address(shared.store_buffers), warp);
    }
  }

  __device__ __forceinline__ static void consume(const Params& params, Storage& shared, int warp) {
    const Schedule& schedule = params.schedule;
    auto store = make_store(params, shared, warp);
    Loop loop(shared, warp / 4);
    auto walk = start_walk(schedule);
    wait_for_earlier_kernels();

    for (Work work; walk.next(work);) {
      Sums sums;
      Place corner;
      loop.multiply(sums, work.steps, [&](int step) {
        store.trickle();
        if (step == work.steps - 1) corner = corner_of(schedule, work.unit);
      });
      store.flush();
      corner.row += warp / 4 * kStrips * 64 + warp % 4 * 16;
      if (kStreamK && !gather(sums, params, work, warp)) continue;
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        const Place strip_corner{corner.matrix, corner.row + 64 * strip, corner.column};
        params.output.template scale<kSame<T, fp8>>(sums[strip], strip_corner);
        if constexpr (kBlends) params.output.add_previous(sums[strip], strip_corner);
      }
      store.take(sums, corner);
    }
    store.finish();
  }

  // Stream-K: true if `sums` is now the whole tile, false if it went to the cluster that ends it.
  __device__ __forceinline__ static bool gather(Sums& sums, const Params& params, Work work,
                                                int warp) {
    const Schedule& schedule = params.schedule;
    int slot = blockIdx.x * kConsumerWarps + warp;
    if (work.first_step + work.steps < schedule.steps) {
      params.handover.give(slot, sums);
      return false;
    }
#pragma unroll 1
    for (int missing = work.first_step; missing > 0; missing -= schedule.streamed_share) {
      slot -= kClusterBlocks * kConsumerWarps;
      params.handover.add(slot, sums);
    }
    return true;
  }
};

}  // namespace rankpin::gemm
