// Rows of one head in shared memory on the portable path: loaded by cp.async, and multiplied by
// mma.sync. A warp computes `kFragments` fragments of 16 rows.
#pragma once

#include "attention/fragment.cuh"
#include "shared_memory.cuh"
#include "sm80_copy.cuh"
#include "sm80_mma.cuh"

namespace rankpin::attention {

template <class T, int kHeadDim, int kRows>
struct Sm80Tile {
  using Dim = HeadDim<kHeadDim>;
  static constexpr int kPanelBytes = kRows * kRowBytes;

  u8 bytes[Dim::kPanels * kPanelBytes];

  // By the first `kThreads` threads. Rows outside `tokens` and `heads` are filled with zeros.
  template <int kThreads, int kPackGqa = 1>
  RANKPIN_DEVICE void load(const Tensor& tensor, int batch, int head, int first_row, u32 tokens,
                           int heads = 0) {
    constexpr int kRowsPerPass = kThreads / 8;
    static_assert(kRows % kRowsPerPass == 0);
    const u32 thread = opaque(threadIdx.x);
    const int my_row = thread / 8, chunk = thread % 8;
#pragma unroll
    for (int pass_row = 0; pass_row < kRows; pass_row += kRowsPerPass) {
      const int row = first_row + my_row + pass_row;
      const int token = kPackGqa == 1 ? row : u32(row) / kPackGqa;
      const int my_head = head + u32(row) % kPackGqa;
      const bool exists = token < tokens && (kPackGqa == 1 || my_head < heads);
      const uint4* from = tensor.row<uint4>(batch, my_head, token) + chunk;
#pragma unroll
      for (int panel = 0; panel < Dim::kPanels; ++panel) {
        cp_async(address(my_row, chunk) + panel * kPanelBytes + pass_row * kRowBytes,
                 from + 8 * panel, exists && 8 * panel + chunk < Dim::kChunks ? 16 : 0);
      }
    }
  }

  // acc += A @ this^T, where A is the rows of `a` from `a_row` on.
  template <int kFragments, int kRowsA>
  RANKPIN_DEVICE void gemm_transposed(float (&acc)[kFragments][kRows / 2],
                                      const Sm80Tile<T, kHeadDim, kRowsA>& a, int a_row) const {
    const u32 lane = lane_index();
#pragma unroll
    for (int k = 0; k < Dim::kKBlocks; ++k) {
      u32 a_fragments[kFragments][4], b[4];
      const u32 a_rows = a.address(lane % 16, 2 * k + lane / 16) + a_row * kRowBytes;
      const u32 b_rows = address(lane % 8 + lane / 16 * 8, 2 * k + lane / 8 % 2);
#pragma unroll
      for (int f = 0; f < kFragments; ++f) ldmatrix(a_fragments[f], a_rows + f * 16 * kRowBytes);
#pragma unroll
      for (int n = 0; n < kRows / 16; ++n) {
        ldmatrix(b, b_rows + n * 16 * kRowBytes);
#pragma unroll
        for (int f = 0; f < kFragments; ++f) mma_16x16(&acc[f][8 * n], a_fragments[f], b);
      }
    }
  }

  // acc += A @ this, where A is in registers.
  template <int kFragments>
  RANKPIN_DEVICE void gemm(float (&acc)[kFragments][Dim::kPadded / 2],
                           const u32 (&a)[kFragments][kRows / 16][4]) const {
    const u32 lane = lane_index();
#pragma unroll
    for (int k = 0; k < kRows / 16; ++k) {
#pragma unroll
      for (int n = 0; n < Dim::kKBlocks; ++n) {
        u32 b[4];
        ldmatrix<true>(b, address(lane % 16, 2 * n + lane / 16) + k * 16 * kRowBytes);
#pragma unroll
        for (int f = 0; f < kFragments; ++f) mma_16x16(&acc[f][8 * n], a[f][k], b);
      }
    }
  }

  RANKPIN_DEVICE u32 address(int row, int chunk) const {
    return shared_address(bytes) + chunk / 8 * kPanelBytes + swizzled(row, chunk % 8);
  }

  RANKPIN_DEVICE static void mma_16x16(float* acc, const u32 (&a)[4], const u32 (&b)[4]) {
    using Four = float[4];
    mma<T>(*reinterpret_cast<Four*>(acc), a, b[0], b[1]);
    mma<T>(*reinterpret_cast<Four*>(acc + 4), a, b[2], b[3]);
  }
};

}  // namespace rankpin::attention
