// Writing a finished tile through shared memory and TMA, in the shadow of the next tile.
#pragma once

#include "gemm/output.cuh"
#include "sm90_tma.cuh"

namespace rankpin::gemm {

// Each warp stores its own 16-row strips, a box at a time, and never waits for another warp.
// Rounded to 16 bits a tile takes half the registers, so its last `kHeldBoxes` boxes can stay in
// them while the tensor cores start on the next one.
template <class Out, int kStrips, int kWidth, int kBuffers, int kHeldBoxes>
class StagedStore {
  static constexpr int kBoxColumns = kWidth % 64 == 0 ? 64 : kWidth % 32 == 0 ? 32 : 16;
  static constexpr int kBoxRowBytes = kBoxColumns * sizeof(Out);
  static constexpr int kBoxesPerStrip = kWidth / kBoxColumns;
  static constexpr int kBoxes = kStrips * kBoxesPerStrip;
  static constexpr int kSlices = kBoxColumns / 16;
  static_assert(sizeof(Out) == 2 && kWidth % 16 == 0 && kHeldBoxes <= kBoxes);

 public:
  static constexpr int kWarpBytes = kBuffers * 16 * kBoxRowBytes;

  __device__ __forceinline__ StagedStore(const TensorMap& map, u32 buffers, u64 policy)
      : map_(map), buffers_(buffers), policy_(policy) {}

  // The strips lie 64 rows apart. Whatever was held must have been flushed.
  __device__ __forceinline__ void take(const float (&strips)[kStrips][kWidth / 2], Place corner) {
    corner_ = corner;
    next_box_ = kBoxes - kHeldBoxes;
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      const float* from = &strips[box / kBoxesPerStrip][box % kBoxesPerStrip * kBoxColumns / 2];
#pragma unroll
      for (int i = 0; i < 4 * kSlices; ++i) {
        packed_[box][i / 4][i % 4] = pack<Out>(from[2 * i], from[2 * i + 1]);
      }
      if (box < kBoxes - kHeldBoxes) store(box);
    }
  }

  __device__ __forceinline__ void trickle() { store_held(64 / kBoxColumns); }
  __device__ __forceinline__ void flush() { store_held(kBoxes); }

  __device__ __forceinline__ void finish() {
    flush();
    wait_for_tma_stores<0>();
  }

 private:
  __device__ __forceinline__ void store_held(int count) {
    if (next_box_ >= kBoxes) return;
    // Registers cannot be indexed at run time, hence a test for each box.
#pragma unroll
    for (int box = kBoxes - kHeldBoxes; box < kBoxes; ++box) {
      if (u32(box - next_box_) < count) store(box);
    }
    next_box_ += count;
  }

  __device__ __forceinline__ void store(int box) {
    const u32 buffer = buffers_ + next_buffer_ * 16 * kBoxRowBytes;
    next_buffer_ = next_buffer_ + 1 == kBuffers ? 0 : next_buffer_ + 1;
    wait_for_tma_stores<kBuffers - 1>();
    __syncwarp();
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      const int row = lane_index() % 16, piece = 2 * slice + lane_index() / 16;
      store_matrices(buffer + swizzled<kBoxRowBytes>(row, piece), packed_[box][slice]);
    }
    fence_shared_writes();
    __syncwarp();
    const Corner at{corner_.column + box % kBoxesPerStrip * kBoxColumns,
                    corner_.row + box / kBoxesPerStrip * 64, corner_.matrix};
    if (elect_one()) tma_store(map_, at, buffer, policy_);
  }

  const TensorMap& map_;
  const u32 buffers_;
  const u64 policy_;
  u32 packed_[kBoxes][kSlices][4];
  Place corner_;
  int next_box_ = kBoxes, next_buffer_ = 0;
};

// For results that TMA cannot address, or that are wider than 16 bits.
template <class Out, int kStrips, int kWidth>
struct DirectStore {
  static constexpr int kWarpBytes = 0;
  const Output<Out>& output;

  __device__ __forceinline__ void take(float (&strips)[kStrips][kWidth / 2], Place corner) {
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip, corner.row += 64) {
      output.store(strips[strip], corner);
    }
  }

  __device__ __forceinline__ void trickle() {}
  __device__ __forceinline__ void flush() {}
  __device__ __forceinline__ void finish() {}
};

}  // namespace rankpin::gemm
