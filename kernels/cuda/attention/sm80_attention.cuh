// Attention for every GPU from sm_80 on. All threads fill a ring of key and value blocks with
// cp.async, and each warp takes its own rows of a tile through it with mma.sync.
#pragma once

#include "attention/output.cuh"
#include "shared_memory.cuh"
#include "sm80_copy.cuh"
#include "sm80_mma.cuh"

namespace rankpin::attention {

template <class T, int kDim, int kPack, bool kSplit, bool kNegated, int kRows, int kKeys,
          int kStages>
struct Sm80Attention : Kernel {
  using Params = Problem;
  static constexpr int kWarps = 4;
  static constexpr int kThreads = kWarps * kWarpThreads;
  static constexpr int kFragments = ceil_div(kRows, kWarps * kFragmentRows);  // per warp
  static constexpr int kPieces = kDim * sizeof(T) / 16;                       // per row
  static constexpr int kRowsPerPass = kThreads / kPieces;
  static_assert(kRows % kRowsPerPass == 0 && kKeys % kRowsPerPass == 0 && kKeys % 16 == 0);

  // Rows of kDim values, cut into panels of swizzled 128-byte rows.
  template <int kHeight>
  struct Matrix {
    u8 bytes[kHeight * kPieces * 16];

    __device__ __forceinline__ u32 at(int row, int piece) const {
      return shared_address(bytes) + piece / 8 * kHeight * kRowBytes + swizzled(row, piece % 8);
    }
  };

  struct Shared {
    Matrix<kRows> queries;
    Matrix<kKeys> stages[kStages];  // in order of use: K0, V0, K1, V1, ...
  };
  static constexpr int kSharedBytes = sizeof(Shared);

  struct Worker {
    const Problem& problem;
    Shared& shared;
    const Tile tile;
    const int row = warp_index() * kFragments * kFragmentRows;  // this warp's first, in the tile
    int stage = 0;
    Softmax<T, kKeys, kNegated> softmax[kFragments];
    float sums[kFragments][kDim / 2] = {};

    __device__ __forceinline__ void run() {
      // In decode most warps have no rows, and are only there to keep more copies in flight.
      const bool has_rows = kRows >= kWarps * kFragmentRows || row < kRows;
      load_queries();
#pragma unroll
      for (int i = 0; i < kStages - 1; ++i) load(shared.stages[i], tile.first_block, i);
#pragma unroll 1
      for (int block = tile.first_block; block < tile.end_block; ++block) {
        float scores[kFragments][kKeys / 2] = {};
        const Matrix<kKeys>& keys = next_stage(block, 0);
        if (has_rows) add_scores(scores, keys);
        const Matrix<kKeys>& values = next_stage(block, 1);
        if (has_rows) add_values(scores, values, block);
      }
      if (!has_rows) return;
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
        store_rows<kPack, kSplit>(problem, tile, row_of_fragment(f), sums[f], softmax[f]);
      }
    }

    __device__ __forceinline__ int row_of_fragment(int f) const {
      return tile.row + row + f * kFragmentRows;
    }

    __device__ __forceinline__ void load_queries() {
      const u32 piece = threadIdx.x % kPieces;
#pragma unroll
      for (int pass = 0; pass < kRows / kRowsPerPass; ++pass) {
        const u32 local = pass * kRowsPerPass + threadIdx.x / kPieces, packed = tile.row + local;
        const u32 query = packed / kPack, head = tile.head + packed % kPack;
        const bool exists = query < problem.queries && head < problem.heads;
        copy_async(shared.queries.at(local, piece),
                   problem.q.row(tile.batch, head, query) + 16 * piece, exists ? 16 : 0);
      }
    }

    // Start copying what is needed `ahead` stages after the keys of `block`.
    __device__ __forceinline__ void load(Matrix<kKeys>& to, int block, int ahead) {
      block += ahead / 2;
      if (block < tile.end_block) {
        const Array& array = ahead % 2 ? problem.v : problem.k;
        const u32 piece = threadIdx.x % kPieces, local = threadIdx.x / kPieces;
        const int key = problem.first_key<kKeys>(block) + local, left = problem.keys - key;
        const u8* from = array.row(tile.batch, tile.kv_head, key) + 16 * piece;
#pragma unroll
        for (int offset = 0; offset < kKeys; offset += kRowsPerPass) {
          const u32 address = to.at(local + offset % 8, piece) + offset / 8 * kSwizzleBytes;
          copy_async(address, from, offset < left ? 16 : 0);
          from += kRowsPerPass * array.token_stride;
        }
      }
      commit_copies();
    }

    // Wait for the oldest stage, and refill the one that everybody has just left.
    __device__ __forceinline__ const Matrix<kKeys>& next_stage(int block, int ahead) {
      wait_for_copies<kStages - 2>();
      __syncthreads();
      const int ready = kStages == 2 ? ahead : stage;
      load(shared.stages[ready ? ready - 1 : kStages - 1], block, ahead + kStages - 1);
      stage = ready + 1 == kStages ? 0 : ready + 1;
      return shared.stages[ready];
    }

    template <int kCount>
    __device__ __forceinline__ static void add_two(float (&to)[kCount], int slice,
                                                   const u32 (&a)[4], const u32 (&b)[4]) {
      mma<T>(reinterpret_cast<float(&)[4]>(to[8 * slice]), a, b[0], b[1]);
      mma<T>(reinterpret_cast<float(&)[4]>(to[8 * slice + 4]), a, b[2], b[3]);
    }

    __device__ __forceinline__ void add_scores(float (&scores)[kFragments][kKeys / 2],
                                               const Matrix<kKeys>& keys) {
      const u32 lane = lane_index();
#pragma unroll
      for (int depth = 0; depth < kDim / 16; ++depth) {
        u32 q[kFragments][4], k[4];
        const u32 q_rows = shared.queries.at(lane % 16, 2 * depth + lane / 16) + row * kRowBytes;
        const u32 k_rows = keys.at(lane % 8 + lane / 16 * 8, 2 * depth + lane / 8 % 2);
#pragma unroll
        for (int f = 0; f < kFragments; ++f) load_matrices(q[f], q_rows + f * 16 * kRowBytes);
#pragma unroll
        for (int slice = 0; slice < kKeys / 16; ++slice) {
          load_matrices(k, k_rows + slice * 16 * kRowBytes);
#pragma unroll
          for (int f = 0; f < kFragments; ++f) add_two(scores[f], slice, q[f], k);
        }
      }
    }

    __device__ __forceinline__ void add_values(float (&scores)[kFragments][kKeys / 2],
                                               const Matrix<kKeys>& values, int block) {
      u32 weights[kFragments][kKeys / 16][4];
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
        mask<kPack, kNegated>(scores[f], problem, row_of_fragment(f), block);
        softmax[f].add(weights[f], scores[f], problem.scale, sums[f]);
      }
      const u32 lane = lane_index();
#pragma unroll
      for (int depth = 0; depth < kKeys / 16; ++depth) {
#pragma unroll
        for (int slice = 0; slice < kDim / 16; ++slice) {
          u32 v[4];
          const u32 v_rows = values.at(lane % 16, 2 * slice + lane / 16);
          load_matrices<true>(v, v_rows + depth * 16 * kRowBytes);
#pragma unroll
          for (int f = 0; f < kFragments; ++f) add_two(sums[f], slice, weights[f][depth], v);
        }
      }
    }
  };

  __device__ __forceinline__ static void run(const Problem& problem) {
    Schedule<kRows, kKeys, kPack> schedule(problem);
    let_next_kernel_start();
    wait_for_earlier_kernels();
    for (; !schedule.done(); schedule.advance()) {
      Worker{problem, shared_storage<Shared>(), schedule.tile()}.run();
      __syncthreads();
    }
  }
};

}  // namespace rankpin::attention
