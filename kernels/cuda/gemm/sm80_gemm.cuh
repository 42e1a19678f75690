// The portable GEMM, for 16-bit types and fp64 on sm_80 and later: a block per tile, a ring of
// stages filled by cp.async, and mma.sync on fragments that are read one slice ahead.
#pragma once

#include "gemm/output.cuh"
#include "gemm/schedule.cuh"
#include "gemm/sm80_operand.cuh"

namespace rankpin::gemm {

template <class T, class Out, Major kMajorA, Major kMajorB, int kTileM, int kTileN, int kWarpsM,
          int kWarpsN, int kStages, int kResidentBlocks>
struct Sm80Gemm : Kernel {
  static constexpr int kThreads = kWarpsM * kWarpsN * kWarpThreads;
  static constexpr int kBlocksPerSm = kResidentBlocks;
  static constexpr int kWarpM = kTileM / kWarpsM, kWarpN = kTileN / kWarpsN;
  static constexpr int kSlices = 4;
  static_assert(kWarpM % 16 == 0 && kWarpN % 16 == 0 && kStages >= 2);

  using A = Sm80Operand<T, kMajorA, kTileM, kThreads>;
  using B = Sm80Operand<T, kMajorB, kTileN, kThreads>;
  using Real = decltype(widen(T{}));
  using Sums = Real[kWarpM / 16][kWarpN / 2];

  struct Params {
    Lines a, b;
    Output<Out> output;
    Schedule schedule;
  };

  struct Stage {
    A a;
    B b;
  };
  static constexpr int kSharedBytes = kStages * sizeof(Stage);

  // What a warp needs for one slice.
  struct Fragments {
    Fragment<T> a[kWarpM / 16], b[kWarpN / 16];

    __device__ __forceinline__ void read(const Stage& stage, int slice) {
#pragma unroll
      for (int i = 0; i < kWarpM / 16; ++i) {
        a[i] = stage.a.template fragment<true>(warp_row(), 16 * i, slice);
      }
#pragma unroll
      for (int j = 0; j < kWarpN / 16; ++j) {
        b[j] = stage.b.template fragment<false>(warp_column(), 16 * j, slice);
      }
    }

    __device__ __forceinline__ void multiply(Sums& sums) const {
#pragma unroll
      for (int i = 0; i < kWarpM / 16; ++i) {
#pragma unroll
        for (int j = 0; j < kWarpN / 16; ++j) Fragment<T>::multiply(&sums[i][8 * j], a[i], b[j]);
      }
    }
  };

  __device__ __forceinline__ static u32 warp_row() {
    return threadIdx.x / kWarpThreads % kWarpsM * kWarpM;
  }
  __device__ __forceinline__ static u32 warp_column() {
    return threadIdx.x / kWarpThreads / kWarpsM * kWarpN;
  }

  __device__ __forceinline__ static void run(const Params& params) {
    const Tile tile = params.schedule.locate(blockIdx.x);
    const Place corner{tile.layer, tile.row * kTileM, tile.column * kTileN};
    wait_for_earlier_kernels();

    Sums sums = {};
    multiply(sums, params, corner);
    let_next_kernel_start();
#pragma unroll
    for (int i = 0; i < kWarpM / 16; ++i) {
      const Place strip{corner.matrix, int(corner.row + warp_row() + 16 * i),
                        int(corner.column + warp_column())};
      params.output.template scale<false>(sums[i], strip);
      params.output.add_previous(sums[i], strip);
      params.output.store(sums[i], strip);
    }
  }

  __device__ __forceinline__ static void multiply(Sums& sums, const Params& params, Place corner) {
    auto& stages = shared_storage<Stage[kStages]>();
    const int steps = params.schedule.steps, splits = params.schedule.splits;
    const int batch = corner.matrix / splits, first_step = corner.matrix % splits * steps;
    typename A::Reader a(params.a, batch, corner.row, first_step);
    typename B::Reader b(params.b, batch, corner.column, first_step);

#pragma unroll
    for (int step = 0; step < kStages - 1; ++step, a.advance(), b.advance()) {
      a.copy_checked(stages[step].a);
      b.copy_checked(stages[step].b);
      commit_copies();
    }
    wait_for_copies<kStages - 2>();
    __syncthreads();

    const bool whole_tile = corner.row + kTileM <= params.output.rows &&
                            corner.column + kTileN <= params.output.columns;
    const int steps_inside =
        whole_tile ? min(steps + 1, params.schedule.k_steps - first_step) - kStages : 0;

    Fragments fragments[2];
    fragments[0].read(stages[0], 0);
    int reading = 0, filling = kStages - 1;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, a.advance(), b.advance()) {
      // The usual copies are woven among the products below, which a branch there would prevent.
      const bool inside = step < steps_inside;
      if (!inside && step + kStages - 1 < steps) {
        a.copy_checked(stages[filling].a);
        b.copy_checked(stages[filling].b);
      }
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice) {
        if (slice == kSlices - 1) {
          commit_copies();
          wait_for_copies<kStages - 2>();
          __syncthreads();  // the next stage is whole, and all warps have read this one
          filling = reading;
          reading = reading + 1 == kStages ? 0 : reading + 1;
        }
        fragments[(slice + 1) % 2].read(stages[reading], (slice + 1) % kSlices);
        if (slice == 0) a.copy_if(inside, stages[filling].a);
        if (slice == 1) b.copy_if(inside, stages[filling].b);
        fragments[slice % 2].multiply(sums);
      }
    }
    wait_for_copies<0>();
  }
};

}  // namespace rankpin::gemm
