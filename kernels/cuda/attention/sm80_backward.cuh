// The backward pass for every GPU from sm_80 on. All threads fill a double buffer of B by cp.async,
// and each warp runs mma.sync on its own rows of the tile.
//
// ldmatrix sets the pace, so a warp should have as many rows as it can hold. For dK and dV, pairs
// of warps therefore share their rows, and each computes one gradient: see `ProbsExchange`.
#pragma once

#include "attention/backward.cuh"
#include "attention/sm80_tile.cuh"

namespace rankpin::attention {

template <class Traits>
struct Sm80Backward : Kernel {
  using Params = BackwardProblem;
  static constexpr int kBlockM = Traits::kBlockM, kBlockN = Traits::kBlockN;
  static constexpr int kWarps = 4, kWarpsM = Traits::kTransposed ? kWarps / 2 : kWarps;
  static constexpr int kThreads = kWarps * kWarpThreads;
  static constexpr int kFragments = kBlockM / kFragmentRows / kWarpsM;  // per warp
  static_assert(kBlockM == kWarpsM * kFragments * kFragmentRows);

  struct SharedStorage {
    Sm80Tile<typename Traits::Element, Traits::kHeadDim, kBlockM> a[2];
    Sm80Tile<typename Traits::Element, Traits::kHeadDim, kBlockN> b[2][2];  // stage, operand
    ColumnStatistics<Traits::kTransposed ? kBlockN : 16> statistics[2];
    ProbsExchange<Traits::kTransposed ? kBlockN : 8>
        exchanges[Traits::kTransposed ? kBlockM / 16 : 1];
    BackwardTile tile;  // only for dQ, which has no registers to spare
  };
  // For dK and dV, two blocks can fill an H100's shared memory to the last byte.
  static constexpr int kSharedBytes =
      sizeof(SharedStorage) - (Traits::kTransposed ? sizeof(BackwardTile) : 0);
  static_assert(sizeof(BackwardTile) % alignof(SharedStorage) == 0);

  struct Mainloop {
    const BackwardProblem& problem;
    SharedStorage& shared;
    const BackwardTile& tile;
    const int warp_m = warp_index() % kWarpsM;
    const int row = warp_m * kFragments * kFragmentRows;  // this warp's first, in the tile
    // Of `a`, the one whose gradient this warp computes.
    const int operand = Traits::kTransposed ? warp_index() / kWarpsM : kS;
    RowStatistics rows[kFragments];
    Traits::Accumulator acc[kFragments] = {};

    RANKPIN_DEVICE void run() {
      const Sequence& sequence = tile.sequence;
      typename Traits::BlockIterator block(tile);
      if (tile.steps > 0) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          shared.a[i].template load<kThreads>(problem.a[i], sequence.row_batch, tile.head, tile.row,
                                              sequence.rows);
        }
        if (operand == kS) load(block, 0);
        cp_async_commit();
      }
      if constexpr (!Traits::kTransposed) {
#pragma unroll
        for (int f = 0; f < kFragments; ++f) {
          rows[f] = Traits::row_statistics(problem, tile, row_of_fragment(f));
        }
      }
#pragma unroll 1
      for (int i = 0; i < tile.steps; ++i) {
        const int column = block.column, stage = i % 2;
        block.advance(tile);
        cp_async_wait<0>();
        __syncthreads();  // this stage is full, and all warps have finished with the other
        const auto load_next = [&] {
          if (i + 1 < tile.steps) load(block, 1 - stage);
        };
        typename Traits::Scores values[kFragments] = {};
        if constexpr (Traits::kTransposed) {
          probs_or_ds(values, column, stage, load_next);
        } else {
          load_next();
          ds(values, column, stage);
        }
        typename Traits::Packed packed[kFragments];
#pragma unroll
        for (int f = 0; f < kFragments; ++f) Traits::pack_operand(packed[f], values[f]);
        shared.b[stage][operand].gemm(acc, packed);
      }
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
        Traits::store(problem, tile, row_of_fragment(f), operand, acc[f]);
      }
    }

    RANKPIN_DEVICE int row_of_fragment(int f) const { return tile.row + row + f * kFragmentRows; }

    // By the warps that compute dQ or dK.
    RANKPIN_DEVICE void load(Traits::BlockIterator block, int stage) {
      constexpr int kLoaders = kWarpsM * kWarpThreads;
      const int batch = tile.sequence.column_batch;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        shared.b[stage][i].template load<kLoaders>(problem.b[i], batch, block.head, block.column,
                                                   tile.sequence.columns);
      }
      if constexpr (Traits::kTransposed) {
        shared.statistics[stage].template load<kLoaders>(problem.statistics, batch, block.head,
                                                         block.column, threadIdx.x);
      }
      cp_async_commit();
    }

    template <class Statistic>
    RANKPIN_DEVICE void softmax(Traits::Scores& scores, const Statistic& lse, int f, int column) {
      const int first_row = row_of_fragment(f);
      Traits::softmax(scores, lse, problem, tile.sequence, first_row, column,
                      Traits::unmasked(problem, tile.sequence, first_row));
    }

    RANKPIN_DEVICE void ds(Traits::Scores (&dp)[kFragments], int column, int stage) {
      typename Traits::Scores scores[kFragments] = {};
      shared.b[stage][kS].gemm_transposed(scores, shared.a[kS], row);
      shared.b[stage][kDp].gemm_transposed(dp, shared.a[kDp], row);
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
        softmax(scores[f], rows[f].read(kS), f, column);
        Traits::softmax_gradient(dp[f], scores[f], rows[f].read(kDp));
      }
    }

    // P for dV, or dS for dK. `load_next` runs while the warps for dK wait for P.
    template <class Load>
    RANKPIN_DEVICE void probs_or_ds(Traits::Scores (&values)[kFragments], int column, int stage,
                                    Load load_next) {
      const int first_gemm = 1 - operand;
      shared.b[stage][first_gemm].gemm_transposed(values, shared.a[first_gemm], row);
      if (first_gemm == kS) {
        const auto lse = shared.statistics[stage].read(kS);
#pragma unroll
        for (int f = 0; f < kFragments; ++f) {
          softmax(values[f], lse, f, column);
          shared.exchanges[warp_m * kFragments + f].write(values[f]);
        }
        named_barrier_arrive(1 + warp_m, 2 * kWarpThreads);
      } else {
        load_next();
        named_barrier_sync(1 + warp_m, 2 * kWarpThreads);
        const auto delta = shared.statistics[stage].read(kDp);
#pragma unroll
        for (int f = 0; f < kFragments; ++f) {
          typename Traits::Scores probs;
          shared.exchanges[warp_m * kFragments + f].read(probs);
          Traits::softmax_gradient(values[f], probs, delta);
        }
      }
    }
  };

  RANKPIN_DEVICE static void run(const BackwardProblem& problem) {
    SharedStorage& shared = shared_storage<SharedStorage>();
    typename Traits::template Scheduler<false> scheduler(problem.schedule);
    launch_dependents();
    wait_on_dependencies();
    for (Job job; scheduler.next(job);) {
      const BackwardTile tile = Traits::tile_of(problem, job);
      if constexpr (!Traits::kTransposed) {
        if (threadIdx.x == 0) shared.tile = tile;
        __syncthreads();
      }
      Mainloop{problem, shared, Traits::kTransposed ? tile : shared.tile}.run();
      __syncthreads();
    }
  }
};

}  // namespace rankpin::attention
