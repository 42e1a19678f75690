// Copies operands that the GEMM cannot load where they lie into aligned, K-major rows.
#pragma once

#include "kernel.cuh"
#include "shared_memory.cuh"

namespace rankpin::gemm {

// A tile passes through shared memory, so that both reads and writes follow their own layout.
// A `Major` is a source's faster index, which need not be contiguous. One launch takes both
// operands, since launches are most of what a call costs the host.
template <class Bits, Major kMajorFirst, Major kMajorSecond>
struct Repack : Kernel {
  static constexpr int kBlocksPerSm = 4;
  static constexpr int kRows = 64;
  static constexpr int kPieces = 16;  // of 16 bytes, in a row of the tile
  static constexpr int kDepth = kPieces * 16 / sizeof(Bits);

  // The odd length spreads a column over all banks.
  union Row {
    Bits elements[kDepth];
    u32 words[4 * kPieces + (sizeof(Bits) == 8 ? 2 : 1)];
  };
  static constexpr int kSharedBytes = kRows * sizeof(Row);

  struct Copy {
    const Bits* source;
    i64 batch_stride, row_stride, k_stride;
    uint4* target;
    i64 target_row_pieces;
    int rows, depth;
  };

  struct Params {
    Copy first, second;
    u32 first_blocks;
  };

  __device__ __forceinline__ static void run(const Params& params) {
    if (blockIdx.x < params.first_blocks) {
      copy_tile<kMajorFirst>(params.first, blockIdx.x);
    } else {
      copy_tile<kMajorSecond>(params.second, blockIdx.x - params.first_blocks);
    }
  }

  template <Major kMajor>
  __device__ __forceinline__ static void copy_tile(const Copy& copy, u32 number) {
    auto& tile = shared_storage<Row[kRows]>();
    const u32 tiles_deep = ceil_div(copy.depth, kDepth), tiles_high = ceil_div(copy.rows, kRows);
    const int k = number % tiles_deep * kDepth;
    const int row = number / tiles_deep % tiles_high * kRows;
    const int batch = number / tiles_deep / tiles_high;
    let_next_kernel_start();
    wait_for_earlier_kernels();
    read<kMajor>(tile, copy, batch, row, k);
    __syncthreads();
    write(tile, copy, batch, row, k);
  }

  template <Major kMajor>
  __device__ __forceinline__ static void read(Row* tile, const Copy& copy, int batch, int row,
                                              int k) {
    constexpr bool kKMajor = kMajor == Major::kK;
    constexpr int kRowStep = kKMajor ? kThreads / kDepth : 0;
    constexpr int kKStep = kKMajor ? 0 : kThreads / kRows;
    const int my_row = kKMajor ? threadIdx.x / kDepth : threadIdx.x % kRows;
    const int my_k = kKMajor ? threadIdx.x % kDepth : threadIdx.x / kRows;
    const int rows_left = copy.rows - row - my_row, depth_left = copy.depth - k - my_k;
    const Bits* from = copy.source + batch * copy.batch_stride +
                       (row + my_row) * copy.row_stride + (k + my_k) * copy.k_stride;
    const i64 step = kRowStep * copy.row_stride + kKStep * copy.k_stride;
#pragma unroll
    for (int i = 0; i < kRows * kDepth / kThreads; ++i, from += step) {
      const bool inside = i * kRowStep < rows_left && i * kKStep < depth_left;
      tile[my_row + i * kRowStep].elements[my_k + i * kKStep] = inside ? __ldg(from) : 0;
    }
  }

  __device__ __forceinline__ static void write(const Row* tile, const Copy& copy, int batch,
                                               int row, int k) {
    const int my_piece = threadIdx.x % kPieces;
    const i64 piece = k / kDepth * kPieces + my_piece;
#pragma unroll
    for (int i = 0; i < kRows; i += kThreads / kPieces) {
      const int my_row = i + threadIdx.x / kPieces;
      const u32* words = tile[my_row].words + 4 * my_piece;
      if (row + my_row < copy.rows && piece < copy.target_row_pieces) {
        const i64 target_row = i64(batch) * copy.rows + row + my_row;
        copy.target[target_row * copy.target_row_pieces + piece] =
            make_uint4(words[0], words[1], words[2], words[3]);
      }
    }
  }
};

}  // namespace rankpin::gemm
