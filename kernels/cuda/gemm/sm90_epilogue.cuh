// Writing a finished tile through shared memory and TMA, in the shadow of the next tile.
#pragma once

#include "gemm/output.cuh"
#include "sm90_tma.cuh"

namespace rankpin::gemm {

// A warp's 16 rows by up to 128 bytes of columns, in registers.
template <class Out, int kTileN>
struct Box {
  static constexpr int kColumns = min_of(kTileN & -kTileN, kRowBytes / sizeof(Out));
  static constexpr int kBytesPerRow = kColumns * sizeof(Out);
  static constexpr int kBytes = 16 * kBytesPerRow;
  static constexpr int kSlices = kBytesPerRow / 32;
  static_assert(kColumns >= 16);

  u32 slices[kSlices][4];

  __device__ __forceinline__ void fill(const float* sums) {
#pragma unroll
    for (int i = 0; i < 4 * kSlices; ++i) {
      if constexpr (sizeof(Out) == 2) {
        slices[i / 4][i % 4] = pack<Out>(sums[2 * i], sums[2 * i + 1]);
      } else {
        slices[i / 4][i % 4] = __float_as_uint(sums[i]);
      }
    }
  }

  __device__ __forceinline__ void write(u32 buffer) const {
    const int lane = lane_index();
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      const u32(&words)[4] = slices[slice];
      if constexpr (sizeof(Out) == 2) {
        store_matrices(buffer + swizzled<kBytesPerRow>(lane % 16, 2 * slice + lane / 16), words);
      } else {
        const u32 top = swizzled<kBytesPerRow>(lane / 4, 2 * slice + lane / 2 % 2) + lane % 2 * 8;
        store_pair(buffer + top, words[0], words[1]);
        store_pair(buffer + top + 8 * kBytesPerRow, words[2], words[3]);
      }
    }
  }

  // Each column becomes a quarter of a 128-byte row, which the warpgroup's four warps fill.
  __device__ __forceinline__ void write_transposed(u32 buffer, int quarter) const {
    const int lane = lane_index();
    const u32 first = swizzled(lane / 16 * 8 + lane % 8, 2 * quarter + lane / 8 % 2);
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      store_matrices<true>(buffer + first + slice * 16 * kRowBytes, slices[slice]);
    }
  }
};

// Each warp stores its own strips, a box at a time, and never waits for another warp; only a
// column-major result takes whole warpgroups. The last `kHeldBoxes` boxes stay in spare registers
// while the tensor cores start on the next tile.
template <class Out, bool kByColumns, int kStrips, int kTileN, int kBuffers, int kHeldBoxes>
class StagedStore {
  using Box = gemm::Box<Out, kTileN>;
  static constexpr int kBoxesPerStrip = kTileN / Box::kColumns;
  static constexpr int kBoxes = kStrips * kBoxesPerStrip;
  static constexpr int kTeamWarps = kByColumns ? 4 : 1;
  static constexpr int kBufferBytes = kTeamWarps * Box::kBytes;
  static_assert(kHeldBoxes <= kBoxes && (sizeof(Out) == 2 || !kByColumns));

 public:
  __device__ __forceinline__ StagedStore(const TensorMap& map, u32 all_buffers, int warp)
      : map_(map),
        buffers_(all_buffers + warp / kTeamWarps * kBuffers * kBufferBytes),
        warp_(warp) {}

  // The strips lie 64 rows apart. Whatever was held must have been flushed.
  __device__ __forceinline__ void take(const float (&strips)[kStrips][kTileN / 2], Place corner) {
    corner_ = corner;
    next_box_ = kBoxes - kHeldBoxes;
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      boxes_[box].fill(&strips[box / kBoxesPerStrip][box % kBoxesPerStrip * Box::kColumns / 2]);
      if (box < kBoxes - kHeldBoxes) store(box);
    }
    __syncwarp();  // or ptxas takes the caller's loop for divergent, and serialises its products
  }

  __device__ __forceinline__ void trickle() { store_held(kRowBytes / Box::kBytesPerRow); }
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
    const u32 buffer = buffers_ + next_buffer_ * kBufferBytes;
    const int row = corner_.row + box / kBoxesPerStrip * 64;
    const int column = corner_.column + box % kBoxesPerStrip * Box::kColumns;
    next_buffer_ = next_buffer_ + 1 == kBuffers ? 0 : next_buffer_ + 1;
    wait_for_tma_stores<kBuffers - 1>();
    sync_team();
    if constexpr (kByColumns) {
      boxes_[box].write_transposed(buffer, warp_ % 4);
    } else {
      boxes_[box].write(buffer);
    }
    fence_shared_writes();
    sync_team();
    const Corner at{kByColumns ? row : column, kByColumns ? column : row, corner_.matrix};
    if (warp_ % kTeamWarps == 0 && elect_one()) tma_store(map_, at, buffer);
  }

  __device__ __forceinline__ void sync_team() const {
    if constexpr (kByColumns) {
      named_sync(1 + warp_ / 4, kWarpgroupThreads);
    } else {
      __syncwarp();
    }
  }

  const TensorMap& map_;
  const u32 buffers_;
  const int warp_;
  Box boxes_[kBoxes];
  Place corner_;
  int next_box_ = kBoxes, next_buffer_ = 0;
};

// For results that TMA cannot address.
template <class Out, int kStrips, int kTileN>
struct DirectStore {
  const Output<Out>& output;

  __device__ __forceinline__ void take(float (&strips)[kStrips][kTileN / 2], Place corner) {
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
