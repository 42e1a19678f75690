// The forward pass for every GPU from sm_80 on, as in FlashAttention-2: all threads fill a cp.async
// pipeline of K and V blocks, and each warp runs mma.sync on its own rows of the tile.
#pragma once

#include "attention/forward.cuh"
#include "attention/sm80_tile.cuh"

namespace rankpin::attention {

template <class Traits, int kStages>
struct Sm80Forward : Kernel {
  using Params = ForwardProblem;
  static constexpr int kBlockM = Traits::kBlockM, kBlockN = Traits::kBlockN;
  static constexpr int kWarps = 4;
  static constexpr int kThreads = kWarps * kWarpThreads;
  static constexpr int kFragments = ceil_div(kBlockM / kFragmentRows, kWarps);  // per warp

  using KvTile = Sm80Tile<typename Traits::Element, Traits::kHeadDim, kBlockN>;

  struct SharedStorage {
    Sm80Tile<typename Traits::Element, Traits::kHeadDim, kBlockM> q;
    KvTile stages[kStages];  // in order of use: K0, V0, K1, V1, ...
  };
  static constexpr int kSharedBytes = sizeof(SharedStorage);

  struct Mainloop {
    const ForwardProblem& problem;
    SharedStorage& shared;
    const ForwardTile tile;
    const int row = warp_index() * kFragments * kFragmentRows;  // this warp's first, in the tile
    int stage = 0;
    Traits::Softmax softmax[kFragments];
    float acc[kFragments][HeadDim<Traits::kHeadDim>::kPadded / 2] = {};

    RANKPIN_DEVICE void run() {
      // In decode most warps have no rows, and are only there to keep more copies in flight.
      const bool has_rows = kBlockM >= kWarps * kFragmentRows || row < kBlockM;
      shared.q.template load<kThreads, Traits::kPackGqa>(problem.q, tile.sequence.row_batch,
                                                         tile.head, tile.row, tile.sequence.rows,
                                                         problem.heads);
#pragma unroll
      for (int i = 0; i < kStages - 1; ++i) load(shared.stages[i], tile.keys.first, i);
#pragma unroll 1
      for (int key = tile.keys.first; key < tile.keys.end; key += kBlockN) {
        float scores[kFragments][kBlockN / 2] = {};
        const KvTile& k = next_stage(key, 0);
        if (has_rows) k.gemm_transposed(scores, shared.q, row);
        const KvTile& v = next_stage(key, 1);
        if (!has_rows) continue;
        u32 probs[kFragments][kBlockN / 16][4];
#pragma unroll
        for (int f = 0; f < kFragments; ++f) {
          Traits::mask(scores[f], problem, tile.sequence, row_of_fragment(f), key);
          softmax[f].next_block(probs[f], scores[f], problem.scale, acc[f]);
        }
        v.gemm(acc, probs);
      }
      if (!has_rows) return;
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
        Traits::store(problem, tile, row_of_fragment(f), acc[f], softmax[f]);
      }
    }

    RANKPIN_DEVICE int row_of_fragment(int f) const { return tile.row + row + f * kFragmentRows; }

    // Start copying what is needed `ahead` stages after the K block at `key`.
    RANKPIN_DEVICE void load(KvTile& to, int key, int ahead) {
      key += ahead / 2 * kBlockN;
      if (key < tile.keys.end) {
        const Sequence& sequence = tile.sequence;
        to.template load<kThreads>(ahead % 2 ? problem.v : problem.k, sequence.column_batch,
                                   tile.kv_head, Traits::load_origin(sequence, key),
                                   sequence.columns);
      }
      cp_async_commit();
    }

    // Wait for the oldest stage, and refill the one that all warps have just finished with.
    RANKPIN_DEVICE const KvTile& next_stage(int key, int ahead) {
      cp_async_wait<kStages - 2>();
      __syncthreads();
      const int ready = kStages == 2 ? ahead : stage;
      load(shared.stages[ready ? ready - 1 : kStages - 1], key, ahead + kStages - 1);
      stage = ready + 1 == kStages ? 0 : ready + 1;
      return shared.stages[ready];
    }
  };

  RANKPIN_DEVICE static void run(const ForwardProblem& problem) {
    typename Traits::template Scheduler<false> scheduler(problem.schedule);
    launch_dependents();
    wait_on_dependencies();
    for (Job job; scheduler.next(job);) {
      Mainloop{problem, shared_storage<SharedStorage>(), Traits::tile_of(problem, job)}.run();
      __syncthreads();
    }
  }
};

}  // namespace rankpin::attention
