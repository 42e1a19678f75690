// The epilogue: a tile goes through shared memory and TMA, overlapped with the next mainloop.
#pragma once

#include "gemm/output.cuh"
#include "sm90_tma.cuh"

namespace rankpin::gemm {

// A warp's 16 rows by up to 128 bytes of columns, in registers.
template <class Out, int kTileN>
struct Subtile {
  static constexpr int kColumns = min_of(kTileN & -kTileN, kRowBytes / sizeof(Out));
  static constexpr int kBytesPerRow = kColumns * sizeof(Out);
  static constexpr int kBytes = 16 * kBytesPerRow;
  static constexpr int kGroups = kBytesPerRow / 32;
  static_assert(kColumns >= 16);

  u32 registers[kGroups][4];

  RANKPIN_DEVICE void fill(const float* acc) {
#pragma unroll
    for (int i = 0; i < 4 * kGroups; ++i) {
      if constexpr (sizeof(Out) == 2) {
        registers[i / 4][i % 4] = pack<Out>(acc[2 * i], acc[2 * i + 1]);
      } else {
        registers[i / 4][i % 4] = __float_as_uint(acc[i]);
      }
    }
  }

  RANKPIN_DEVICE void fill(const double* acc) {
#pragma unroll
    for (int i = 0; i < 2 * kGroups; ++i) {
      registers[i / 2][i % 2 * 2] = __double2loint(acc[i]);
      registers[i / 2][i % 2 * 2 + 1] = __double2hiint(acc[i]);
    }
  }

  RANKPIN_DEVICE void write(u32 buffer) const {
    const int lane = lane_index();
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const u32(&words)[4] = registers[group];
      if constexpr (sizeof(Out) == 2) {
        stmatrix(buffer + swizzled<kBytesPerRow>(lane % 16, 2 * group + lane / 16), words);
      } else if constexpr (sizeof(Out) == 8) {
        const u32 chunk = buffer + swizzled(lane / 4 + group % 2 * 8, group / 2 * 4 + lane % 4);
        asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(chunk), "r"(words[0]),
                     "r"(words[1]), "r"(words[2]), "r"(words[3])
                     : "memory");
      } else {
        const u32 top = swizzled<kBytesPerRow>(lane / 4, 2 * group + lane / 2 % 2) + lane % 2 * 8;
        store_pair(buffer + top, words[0], words[1]);
        store_pair(buffer + top + 8 * kBytesPerRow, words[2], words[3]);
      }
    }
  }

  // Each column becomes a quarter of a 128-byte row, which the warpgroup's four warps fill.
  RANKPIN_DEVICE void write_transposed(u32 buffer, int quarter) const {
    const int lane = lane_index();
    const u32 first = swizzled(lane / 16 * 8 + lane % 8, 2 * quarter + lane / 8 % 2);
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      stmatrix<true>(buffer + first + group * 16 * kRowBytes, registers[group]);
    }
  }
};

// Each warp stores its own rows, a subtile at a time, and never waits for another warp; only a
// column-major result takes whole warpgroups. The last `kDeferredSubtiles` subtiles stay in spare
// registers while the tensor cores start on the next tile.
template <class Out, bool kColumnMajor, int kMmasM, int kTileN, int kBuffers, int kDeferredSubtiles>
class TmaEpilogue {
  using Subtile = gemm::Subtile<Out, kTileN>;
  static constexpr int kSubtilesN = kTileN / Subtile::kColumns;
  static constexpr int kSubtiles = kMmasM * kSubtilesN;
  static constexpr int kWarpsPerStore = kColumnMajor ? 4 : 1;
  static constexpr int kBufferBytes = kWarpsPerStore * Subtile::kBytes;
  static_assert(kDeferredSubtiles <= kSubtiles && (sizeof(Out) == 2 || !kColumnMajor));

 public:
  RANKPIN_DEVICE TmaEpilogue(const TensorMap& map, u32 all_buffers, int warp)
      : map_(map),
        buffers_(all_buffers + warp / kWarpsPerStore * kBuffers * kBufferBytes),
        warp_(warp) {}

  // The fragments lie 64 rows apart. The previous tile's deferred subtiles must have been flushed.
  template <class Compute>
  RANKPIN_DEVICE void store_tile(const Compute (&acc)[kMmasM][kTileN / 2], Coord origin) {
    origin_ = origin;
    next_subtile_ = kSubtiles - kDeferredSubtiles;
#pragma unroll
    for (int i = 0; i < kSubtiles; ++i) {
      subtiles_[i].fill(&acc[i / kSubtilesN][i % kSubtilesN * Subtile::kColumns / 2]);
      if (i < kSubtiles - kDeferredSubtiles) store(i);
    }
    __syncwarp();  // or ptxas takes the caller's loop for divergent, and serialises wgmma
  }

  RANKPIN_DEVICE void store_next() { store_deferred(kRowBytes / Subtile::kBytesPerRow); }
  RANKPIN_DEVICE void flush() { store_deferred(kSubtiles); }

  RANKPIN_DEVICE void finish() {
    flush();
    tma_store_wait<0>();
  }

 private:
  RANKPIN_DEVICE void store_deferred(int count) {
    if (next_subtile_ >= kSubtiles) return;
    // Registers cannot be indexed at run time, hence a test for each subtile.
#pragma unroll
    for (int subtile = kSubtiles - kDeferredSubtiles; subtile < kSubtiles; ++subtile) {
      if (u32(subtile - next_subtile_) < count) store(subtile);
    }
    next_subtile_ += count;
  }

  RANKPIN_DEVICE void store(int subtile) {
    const u32 buffer = buffers_ + next_buffer_ * kBufferBytes;
    const int row = origin_.row + subtile / kSubtilesN * 64;
    const int column = origin_.column + subtile % kSubtilesN * Subtile::kColumns;
    next_buffer_ = next_buffer_ + 1 == kBuffers ? 0 : next_buffer_ + 1;
    tma_store_wait<kBuffers - 1>();
    sync_storing_warps();
    if constexpr (kColumnMajor) {
      subtiles_[subtile].write_transposed(buffer, warp_ % 4);
    } else {
      subtiles_[subtile].write(buffer);
    }
    fence_proxy_async();
    sync_storing_warps();
    const TmaCoord at{kColumnMajor ? row : column, kColumnMajor ? column : row, origin_.matrix};
    if (warp_ % kWarpsPerStore == 0 && elect_one()) tma_store(map_, at, buffer);
  }

  RANKPIN_DEVICE void sync_storing_warps() const {
    if constexpr (kColumnMajor) {
      named_barrier_sync(1 + warp_ / 4, kWarpgroupThreads);
    } else {
      __syncwarp();
    }
  }

  const TensorMap& map_;
  const u32 buffers_;
  const int warp_;
  Subtile subtiles_[kSubtiles];
  Coord origin_;
  int next_subtile_ = kSubtiles, next_buffer_ = 0;
};

// For results that TMA cannot address.
template <class Out, int kMmasM, int kTileN>
struct DirectEpilogue {
  const Output<Out>& output;

  template <class Compute>
  RANKPIN_DEVICE void store_tile(Compute (&acc)[kMmasM][kTileN / 2], Coord origin) {
#pragma unroll
    for (int m = 0; m < kMmasM; ++m, origin.row += 64) output.store(acc[m], origin);
  }

  RANKPIN_DEVICE void store_next() {}
  RANKPIN_DEVICE void flush() {}
  RANKPIN_DEVICE void finish() {}
};

}  // namespace rankpin::gemm
