// The portable GEMM, for 16-bit types and fp64 on sm_80 and later: a block per tile, a multistage
// cp.async pipeline, and mma.sync on register fragments that are loaded one k-block ahead.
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
  static constexpr int kKBlocks = 4;
  static_assert(kWarpM % 16 == 0 && kWarpN % 16 == 0 && kStages >= 2);

  using A = Sm80Operand<T, kMajorA, kTileM, kThreads>;
  using B = Sm80Operand<T, kMajorB, kTileN, kThreads>;
  using Compute = decltype(widen(T{}));
  using Accumulator = Compute[kWarpM / 16][kWarpN / 2];

  struct Params {
    PitchLinearTensor a, b;
    Output<Out> output;
    TileSchedule schedule;
  };

  struct Stage {
    A a;
    B b;
  };
  static constexpr int kSharedBytes = kStages * sizeof(Stage);

  // A warp's operands for one k-block.
  struct Fragments {
    Fragment<T> a[kWarpM / 16], b[kWarpN / 16];

    RANKPIN_DEVICE void read(const Stage& stage, int k_block) {
#pragma unroll
      for (int i = 0; i < kWarpM / 16; ++i) {
        a[i] = stage.a.template fragment<true>(warp_row(), 16 * i, k_block);
      }
#pragma unroll
      for (int j = 0; j < kWarpN / 16; ++j) {
        b[j] = stage.b.template fragment<false>(warp_column(), 16 * j, k_block);
      }
    }

    RANKPIN_DEVICE void multiply(Accumulator& acc) const {
#pragma unroll
      for (int i = 0; i < kWarpM / 16; ++i) {
#pragma unroll
        for (int j = 0; j < kWarpN / 16; ++j) Fragment<T>::multiply(&acc[i][8 * j], a[i], b[j]);
      }
    }
  };

  RANKPIN_DEVICE static u32 warp_row() { return threadIdx.x / kWarpThreads % kWarpsM * kWarpM; }
  RANKPIN_DEVICE static u32 warp_column() { return threadIdx.x / kWarpThreads / kWarpsM * kWarpN; }

  RANKPIN_DEVICE static void run(const Params& params) {
    const TileCoord tile = params.schedule.locate(blockIdx.x);
    const Coord origin{tile.matrix, tile.row * kTileM, tile.column * kTileN};
    wait_on_dependencies();

    Accumulator acc = {};
    multiply(acc, params, origin);
    launch_dependents();
#pragma unroll
    for (int i = 0; i < kWarpM / 16; ++i) {
      const Coord fragment_origin{origin.matrix, int(origin.row + warp_row() + 16 * i),
                                  int(origin.column + warp_column())};
      params.output.template scale<false>(acc[i], fragment_origin);
      params.output.add_source(acc[i], fragment_origin);
      params.output.store(acc[i], fragment_origin);
    }
  }

  RANKPIN_DEVICE static void multiply(Accumulator& acc, const Params& params, Coord origin) {
    auto& stages = shared_storage<Stage[kStages]>();
    const int k_tiles = params.schedule.k_tiles, splits = params.schedule.splits;
    const int batch = origin.matrix / splits, first_k_tile = origin.matrix % splits * k_tiles;
    typename A::TileIterator a(params.a, batch, origin.row, first_k_tile);
    typename B::TileIterator b(params.b, batch, origin.column, first_k_tile);

#pragma unroll
    for (int k_tile = 0; k_tile < kStages - 1; ++k_tile, a.advance(), b.advance()) {
      a.copy_predicated(stages[k_tile].a);
      b.copy_predicated(stages[k_tile].b);
      cp_async_commit();
    }
    cp_async_wait<kStages - 2>();
    __syncthreads();

    const bool whole_tile = origin.row + kTileM <= params.output.rows &&
                            origin.column + kTileN <= params.output.columns;
    const int unpredicated_k_tiles =
        whole_tile ? min(k_tiles + 1, params.schedule.total_k_tiles - first_k_tile) - kStages : 0;

    Fragments fragments[2];
    fragments[0].read(stages[0], 0);
    int read_stage = 0, write_stage = kStages - 1;
#pragma unroll 1
    for (int k_tile = 0; k_tile < k_tiles; ++k_tile, a.advance(), b.advance()) {
      // Interior copies are interleaved with the MMAs below, which a branch there would prevent.
      const bool inside = k_tile < unpredicated_k_tiles;
      if (!inside && k_tile + kStages - 1 < k_tiles) {
        a.copy_predicated(stages[write_stage].a);
        b.copy_predicated(stages[write_stage].b);
      }
#pragma unroll
      for (int k_block = 0; k_block < kKBlocks; ++k_block) {
        if (k_block == kKBlocks - 1) {
          cp_async_commit();
          cp_async_wait<kStages - 2>();
          __syncthreads();  // the next stage is full, and all warps have read this one
          write_stage = read_stage;
          read_stage = read_stage + 1 == kStages ? 0 : read_stage + 1;
        }
        fragments[(k_block + 1) % 2].read(stages[read_stage], (k_block + 1) % kKBlocks);
        if (k_block == 0) a.copy_if(inside, stages[write_stage].a);
        if (k_block == 1) b.copy_if(inside, stages[write_stage].b);
        fragments[k_block % 2].multiply(acc);
      }
    }
    cp_async_wait<0>();
  }
};

}  // namespace rankpin::gemm
