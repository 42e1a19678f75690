// Repacks operands that the GEMM cannot load in place into aligned, K-major rows.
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
  static constexpr int kChunks = 16;  // in a row of the tile
  static constexpr int kTileK = kChunks * 16 / sizeof(Bits);

  // The padding keeps a column free of bank conflicts.
  union Row {
    Bits elements[kTileK];
    u32 words[4 * kChunks + (sizeof(Bits) == 8 ? 2 : 1)];
  };
  static constexpr int kSharedBytes = kRows * sizeof(Row);

  struct Copy {
    const Bits* source;
    i64 batch_stride, row_stride, k_stride;
    uint4* target;
    i64 target_row_chunks;
    int rows, k_extent;
  };

  struct Params {
    Copy first, second;
    u32 first_blocks;
  };

  RANKPIN_DEVICE static void run(const Params& params) {
    if (blockIdx.x < params.first_blocks) {
      copy_tile<kMajorFirst>(params.first, blockIdx.x);
    } else {
      copy_tile<kMajorSecond>(params.second, blockIdx.x - params.first_blocks);
    }
  }

  template <Major kMajor>
  RANKPIN_DEVICE static void copy_tile(const Copy& copy, u32 block) {
    auto& tile = shared_storage<Row[kRows]>();
    const u32 tiles_k = ceil_div(copy.k_extent, kTileK), tiles_m = ceil_div(copy.rows, kRows);
    const int k = block % tiles_k * kTileK;
    const int row = block / tiles_k % tiles_m * kRows;
    const int batch = block / tiles_k / tiles_m;
    launch_dependents();
    wait_on_dependencies();
    read<kMajor>(tile, copy, batch, row, k);
    __syncthreads();
    write(tile, copy, batch, row, k);
  }

  template <Major kMajor>
  RANKPIN_DEVICE static void read(Row* tile, const Copy& copy, int batch, int row, int k) {
    constexpr bool kKMajor = kMajor == Major::kK;
    constexpr int kRowStep = kKMajor ? kThreads / kTileK : 0;
    constexpr int kKStep = kKMajor ? 0 : kThreads / kRows;
    const int my_row = kKMajor ? threadIdx.x / kTileK : threadIdx.x % kRows;
    const int my_k = kKMajor ? threadIdx.x % kTileK : threadIdx.x / kRows;
    const int rows_left = copy.rows - row - my_row, k_left = copy.k_extent - k - my_k;
    const Bits* from = copy.source + batch * copy.batch_stride + (row + my_row) * copy.row_stride +
                       (k + my_k) * copy.k_stride;
    const i64 step = kRowStep * copy.row_stride + kKStep * copy.k_stride;
#pragma unroll
    for (int i = 0; i < kRows * kTileK / kThreads; ++i, from += step) {
      const bool inside = i * kRowStep < rows_left && i * kKStep < k_left;
      tile[my_row + i * kRowStep].elements[my_k + i * kKStep] = inside ? __ldg(from) : 0;
    }
  }

  RANKPIN_DEVICE static void write(const Row* tile, const Copy& copy, int batch, int row, int k) {
    const int my_chunk = threadIdx.x % kChunks;
    const i64 chunk = k / kTileK * kChunks + my_chunk;
#pragma unroll
    for (int i = 0; i < kRows; i += kThreads / kChunks) {
      const int my_row = i + threadIdx.x / kChunks;
      const u32* words = tile[my_row].words + 4 * my_chunk;
      if (row + my_row < copy.rows && chunk < copy.target_row_chunks) {
        const i64 target_row = i64(batch) * copy.rows + row + my_row;
        copy.target[target_row * copy.target_row_chunks + chunk] =
            make_uint4(words[0], words[1], words[2], words[3]);
      }
    }
  }
};

}  // namespace rankpin::gemm
