// The Hopper GEMM. Blocks are persistent and their warpgroups specialised: one thread of the first
// feeds a ring of stages by TMA, sharing loads across the cluster, and the others multiply.
#pragma once

#include "gemm/schedule.cuh"
#include "gemm/sm90_epilogue.cuh"
#include "gemm/sm90_operand.cuh"
#include "gemm/stream_k.cuh"

namespace rankpin::gemm {

template <class T, class Out, Major kMajorA, Major kMajorB, int kTileM, int kTileN, int kConsumers,
          int kClusterM, int kClusterN, int kStages, int kStoreBuffers, int kHeldBoxes,
          bool kStreamK, bool kBlends>
struct Sm90Gemm : Kernel {
  static constexpr int kThreads = (1 + kConsumers) * kWarpgroupThreads;
  static constexpr int kClusterBlocks = kClusterM * kClusterN;
  static constexpr int kConsumerWarps = 4 * kConsumers;
  static constexpr int kStrips = kTileM / kConsumers / 64;
  static constexpr int kSlices = kRowBytes / 32;
  static_assert(kTileM == kConsumers * kStrips * 64 && kStages >= 2);

  // The tensor cores add fp8 products with only about 14 bits, so each step starts a fresh sum.
  static constexpr bool kPromotes = kSame<T, fp8>;

  // Small tiles fit in an even share of the registers.
  static constexpr bool kMovesRegisters =
      kConsumers > 1 && (kStrips + kPromotes) * kTileN * kConsumers > 256;
  static constexpr int kProducerRegisters = kConsumers == 2 ? 40 : 32;
  static constexpr int kConsumerRegisters = kConsumers == 2 ? 232 : 160;

  using A = Sm90Operand<T, kMajorA, kTileM, kClusterN>;
  using B = Sm90Operand<T, kMajorB, kTileN, kClusterM>;
  using Sums = float[kStrips][kTileN / 2];

  struct Params {
    TensorMap a, b, staged_output;
    Output<Out> output;
    Schedule schedule;
    Handover handover;
    Evict evict_a, evict_b, evict_output;
    int prefetch_steps;
    int zigzag;
  };

  struct Stage {
    A a;
    B b;
  };

  static constexpr int kBoxColumns = kTileN % 64 == 0 ? 64 : kTileN % 32 == 0 ? 32 : 16;
  static constexpr int kWarpStoreBytes = kStoreBuffers * 16 * kBoxColumns * 2;

  struct Storage {
    Stage stages[kStages];
    u8 store_buffers[kConsumerWarps * kWarpStoreBytes + 8];
    Pipeline<kStages, kClusterBlocks> pipeline;
  };
  static constexpr int kSharedBytes = sizeof(Storage);

  __device__ __forceinline__ static void run(const Params& params) {
    Storage& shared = shared_storage<Storage>();
    const int warp = warp_index();
    if (warp == 0 && elect_one()) {
      params.a.prefetch();
      params.b.prefetch();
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
      const typename A::Origin a{batch, corner.row, cluster_column()};
      const typename B::Origin b{batch, corner.column, cluster_row()};
      int step = u32(corner.matrix) % schedule.splits * schedule.steps + work.first_step;

      if (round == 0) {
#pragma unroll 1
        for (int ahead = 0; ahead < min(params.prefetch_steps, work.steps); ++ahead) {
          A::prefetch(params.a, a, step + ahead);
          B::prefetch(params.b, b, step + ahead);
        }
        wait_for_earlier_kernels();
      }

      // Going back along K in every other round starts with what L2 saw last.
      const int direction = round & params.zigzag && work.steps == schedule.steps ? -1 : 1;
      if (direction < 0) step += work.steps - 1;
#pragma unroll 1
      for (int left = work.steps; left > 0; --left, step += direction, at.advance()) {
        Barrier& full = shared.pipeline.acquire(at, sizeof(Stage));
        shared.stages[at.stage].a.load(params.a, a, step, a_sharers, full, a_policy);
        shared.stages[at.stage].b.load(params.b, b, step, b_sharers, full, b_policy);
      }
    }
    shared.pipeline.drain(at);
  }

  __device__ __forceinline__ static auto make_store(const Params& params, Storage& shared,
                                                    int warp) {
    if constexpr (kStoreBuffers == 0) {
      return DirectStore<Out, kStrips, kTileN>{params.output};
    } else {
      return StagedStore<Out, kStrips, kTileN, kStoreBuffers, kHeldBoxes>(
          params.staged_output, shared_address(shared.store_buffers) + warp * kWarpStoreBytes,
          l2_policy(params.evict_output));
    }
  }

  __device__ __forceinline__ static void consume(const Params& params, Storage& shared, int warp) {
    const Schedule& schedule = params.schedule;
    const int group_row = warp / 4 * kStrips * 64;
    auto store = make_store(params, shared, warp);
    Cursor<kStages> at;
    auto walk = start_walk(schedule);
    wait_for_earlier_kernels();

    for (Work work; walk.next(work);) {
      Sums sums;
      Place corner;
      multiply(sums, shared, at, group_row, work.steps, [&](int step) {
        store.trickle();
        if (step == work.steps - 1) corner = corner_of(schedule, work.unit);
      });
      store.flush();
      corner.row += group_row + warp % 4 * 16;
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

  // `meanwhile` runs once a step, while the tensor cores are busy.
  template <class Meanwhile>
  __device__ __forceinline__ static void multiply(Sums& sums, Storage& shared, Cursor<kStages>& at,
                                                  int group_row, int steps, Meanwhile meanwhile) {
    __builtin_assume(steps > 0);
    if constexpr (kPromotes) {
#pragma unroll
      for (int i = 0; i < kStrips * kTileN / 2; ++i) sums[i / (kTileN / 2)][i % (kTileN / 2)] = 0;
#pragma unroll 1
      for (int step = 0; step < steps; ++step, at.advance()) {
        shared.pipeline.wait(at);
#pragma unroll
        for (int strip = 0; strip < kStrips; ++strip) {
          float fresh[kTileN / 2];
          wgmma_fence();
          issue(fresh, shared.stages[at.stage], group_row + 64 * strip, false);
          wgmma_commit();
          if (strip == 0) meanwhile(step);
          wgmma_wait<0>();
          pin_registers(fresh);
          if (strip == kStrips - 1) shared.pipeline.release(at.stage);
#pragma unroll
          for (int i = 0; i < kTileN / 2; ++i) sums[strip][i] += fresh[i];
          pin_registers(sums[strip]);
        }
      }
    } else {
      int in_flight = 0;
#pragma unroll 1
      for (int step = 0; step < steps; ++step, at.advance()) {
        shared.pipeline.wait(at);
        wgmma_fence();
#pragma unroll
        for (int strip = 0; strip < kStrips; ++strip) {
          issue(sums[strip], shared.stages[at.stage], group_row + 64 * strip, step > 0);
        }
        wgmma_commit();
        wgmma_wait<1>();
        if (step > 0) shared.pipeline.release(in_flight);
        in_flight = at.stage;
        meanwhile(step);
      }
      wgmma_wait<0>();
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) pin_registers(sums[strip]);
      shared.pipeline.release(in_flight);
    }
  }

  __device__ __forceinline__ static void issue(float (&strip)[kTileN / 2], const Stage& stage,
                                               int row, bool accumulates) {
    const auto a = stage.a.from(row);
    const auto b = stage.b.from(0);
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      Wgmma<T, kTileN>::issue(strip, a.k_slice(slice), b.k_slice(slice), accumulates || slice > 0);
    }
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
