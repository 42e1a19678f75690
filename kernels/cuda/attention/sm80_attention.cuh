// Attention for every GPU from sm_80 on, as in FlashAttention-2: all threads fill a cp.async
// pipeline of K and V blocks, and each warp runs mma.sync on its own rows of the tile.
#pragma once

#include "attention/epilogue.cuh"
#include "shared_memory.cuh"
#include "sm80_copy.cuh"
#include "sm80_mma.cuh"

namespace rankpin::attention {

template <class T, int kHeadDim, int kPackGqa, bool kSplitKv, bool kNegativeScale, int kBlockM,
          int kBlockN, int kStages>
struct Sm80Attention : Kernel {
  using Params = Problem;
  static constexpr int kWarps = 4;
  static constexpr int kThreads = kWarps * kWarpThreads;
  static constexpr int kFragments = ceil_div(kBlockM, kWarps * kFragmentRows);  // per warp
  static constexpr int kChunks = kHeadDim * sizeof(T) / 16;                    // per row
  static constexpr int kRowsPerPass = kThreads / kChunks;
  static_assert(kBlockM % kRowsPerPass == 0 && kBlockN % kRowsPerPass == 0 && kBlockN % 16 == 0);

  // Rows of kHeadDim values, cut into panels of swizzled 128-byte rows.
  template <int kHeight>
  struct SharedTile {
    u8 bytes[kHeight * kChunks * 16];

    RANKPIN_DEVICE u32 at(int row, int chunk) const {
      return shared_address(bytes) + chunk / 8 * kHeight * kRowBytes + swizzled(row, chunk % 8);
    }
  };

  struct SharedStorage {
    SharedTile<kBlockM> queries;
    SharedTile<kBlockN> stages[kStages];  // in order of use: K0, V0, K1, V1, ...
  };
  static constexpr int kSharedBytes = sizeof(SharedStorage);

  struct Mainloop {
    const Problem& problem;
    SharedStorage& shared;
    const WorkTile tile;
    const int row = warp_index() * kFragments * kFragmentRows;  // this warp's first, in the tile
    int stage = 0;
    Softmax<T, kBlockN, kNegativeScale> softmax[kFragments];
    float acc[kFragments][kHeadDim / 2] = {};

    RANKPIN_DEVICE void run() {
      // In decode most warps have no rows, and are only there to keep more copies in flight.
      const bool has_rows = kBlockM >= kWarps * kFragmentRows || row < kBlockM;
      load_queries();
#pragma unroll
      for (int i = 0; i < kStages - 1; ++i) load(shared.stages[i], tile.first_block, i);
#pragma unroll 1
      for (int block = tile.first_block; block < tile.end_block; ++block) {
        float scores[kFragments][kBlockN / 2] = {};
        const SharedTile<kBlockN>& keys = next_stage(block, 0);
        if (has_rows) gemm_qk(scores, keys);
        const SharedTile<kBlockN>& values = next_stage(block, 1);
        if (has_rows) softmax_gemm_pv(scores, values, block);
      }
      if (!has_rows) return;
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
        store_rows<kPackGqa, kSplitKv>(problem, tile, row_of_fragment(f), acc[f], softmax[f]);
      }
    }

    RANKPIN_DEVICE int row_of_fragment(int f) const { return tile.row + row + f * kFragmentRows; }

    RANKPIN_DEVICE void load_queries() {
      const u32 chunk = threadIdx.x % kChunks;
#pragma unroll
      for (int pass = 0; pass < kBlockM / kRowsPerPass; ++pass) {
        const u32 local = pass * kRowsPerPass + threadIdx.x / kChunks, packed = tile.row + local;
        const u32 query = packed / kPackGqa, head = tile.head + packed % kPackGqa;
        const bool exists = query < problem.queries && head < problem.heads;
        cp_async(shared.queries.at(local, chunk),
                 problem.q.row(tile.batch, head, query) + 16 * chunk, exists ? 16 : 0);
      }
    }

    // Start copying what is needed `ahead` stages after the keys of `block`.
    RANKPIN_DEVICE void load(SharedTile<kBlockN>& to, int block, int ahead) {
      block += ahead / 2;
      if (block < tile.end_block) {
        const Tensor& tensor = ahead % 2 ? problem.v : problem.k;
        const u32 chunk = threadIdx.x % kChunks, local = threadIdx.x / kChunks;
        const int key = problem.first_key<kBlockN>(block) + local, left = problem.keys - key;
        const u8* from = tensor.row(tile.batch, tile.kv_head, key) + 16 * chunk;
#pragma unroll
        for (int offset = 0; offset < kBlockN; offset += kRowsPerPass) {
          const u32 address = to.at(local + offset % 8, chunk) + offset / 8 * kSwizzleBytes;
          cp_async(address, from, offset < left ? 16 : 0);
          from += kRowsPerPass * tensor.token_stride;
        }
      }
      cp_async_commit();
    }

    // Wait for the oldest stage, and refill the one that all warps have just finished with.
    RANKPIN_DEVICE const SharedTile<kBlockN>& next_stage(int block, int ahead) {
      cp_async_wait<kStages - 2>();
      __syncthreads();
      const int ready = kStages == 2 ? ahead : stage;
      load(shared.stages[ready ? ready - 1 : kStages - 1], block, ahead + kStages - 1);
      stage = ready + 1 == kStages ? 0 : ready + 1;
      return shared.stages[ready];
    }

    template <int kCount>
    RANKPIN_DEVICE static void mma_16x16(float (&to)[kCount], int n, const u32 (&a)[4],
                                         const u32 (&b)[4]) {
      mma<T>(reinterpret_cast<float (&)[4]>(to[8 * n]), a, b[0], b[1]);
      mma<T>(reinterpret_cast<float (&)[4]>(to[8 * n + 4]), a, b[2], b[3]);
    }

    RANKPIN_DEVICE void gemm_qk(float (&scores)[kFragments][kBlockN / 2],
                                const SharedTile<kBlockN>& keys) {
      const u32 lane = lane_index();
#pragma unroll
      for (int k_block = 0; k_block < kHeadDim / 16; ++k_block) {
        u32 q[kFragments][4], k[4];
        const u32 q_rows = shared.queries.at(lane % 16, 2 * k_block + lane / 16) + row * kRowBytes;
        const u32 k_rows = keys.at(lane % 8 + lane / 16 * 8, 2 * k_block + lane / 8 % 2);
#pragma unroll
        for (int f = 0; f < kFragments; ++f) ldmatrix(q[f], q_rows + f * 16 * kRowBytes);
#pragma unroll
        for (int n = 0; n < kBlockN / 16; ++n) {
          ldmatrix(k, k_rows + n * 16 * kRowBytes);
#pragma unroll
          for (int f = 0; f < kFragments; ++f) mma_16x16(scores[f], n, q[f], k);
        }
      }
    }

    RANKPIN_DEVICE void softmax_gemm_pv(float (&scores)[kFragments][kBlockN / 2],
                                        const SharedTile<kBlockN>& values, int block) {
      u32 probs[kFragments][kBlockN / 16][4];
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
        mask<kPackGqa, kNegativeScale>(scores[f], problem, row_of_fragment(f), block);
        softmax[f].next_block(probs[f], scores[f], problem.scale, acc[f]);
      }
      const u32 lane = lane_index();
#pragma unroll
      for (int k_block = 0; k_block < kBlockN / 16; ++k_block) {
#pragma unroll
        for (int n = 0; n < kHeadDim / 16; ++n) {
          u32 v[4];
          const u32 v_rows = values.at(lane % 16, 2 * n + lane / 16);
          ldmatrix<true>(v, v_rows + k_block * 16 * kRowBytes);
#pragma unroll
          for (int f = 0; f < kFragments; ++f) mma_16x16(acc[f], n, probs[f][k_block], v);
        }
      }
    }
  };

  RANKPIN_DEVICE static void run(const Problem& problem) {
    TileScheduler<kBlockM, kBlockN, kPackGqa> scheduler(problem);
    launch_dependents();
    wait_on_dependencies();
    for (; !scheduler.done(); scheduler.advance()) {
      Mainloop{problem, shared_storage<SharedStorage>(), scheduler.tile()}.run();
      __syncthreads();
    }
  }
};

}  // namespace rankpin::attention
