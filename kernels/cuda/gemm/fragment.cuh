// Reading mma.sync's register fragments from a k-tile in shared memory, laid out as TMA does.
#pragma once

#include "kernel.cuh"
#include "shared_memory.cuh"
#include "sm80_mma.cuh"

namespace rankpin::gemm {

// 16 indices of M or N, by one k-block: a quarter of a k-tile.
template <class T>
struct Fragment {
  u32 registers[4];

  // Two 16 x 8 MMAs: `a` by each half of `b`.
  RANKPIN_DEVICE static void multiply(float* acc, Fragment a, Fragment b) {
    using Four = float[4];
    mma<T>(*reinterpret_cast<Four*>(acc), a.registers, b.registers[0], b.registers[1]);
    mma<T>(*reinterpret_cast<Four*>(acc + 4), a.registers, b.registers[2], b.registers[3]);
  }
};

template <>
struct Fragment<fp64> {
  double top, bottom;

  RANKPIN_DEVICE static void multiply(double* acc, Fragment a, Fragment b) {
    using Four = double[4];
    mma(*reinterpret_cast<Four*>(acc), a.top, a.bottom, b.top);
    mma(*reinterpret_cast<Four*>(acc + 4), a.top, a.bottom, b.bottom);
  }
};

// `kExtent` is the tile's size along M or N.
template <class T, Major kMajor, int kExtent>
struct SwizzledTile {
  static constexpr bool kKMajor = kMajor == Major::kK;
  static constexpr int kChunkElements = 16 / sizeof(T);
  static constexpr int kTileK = kRowBytes / sizeof(T);
  static constexpr int kLines = kKMajor ? kExtent : kTileK;

  u8 bytes[(kKMajor ? kExtent : ceil_div(kExtent, kTileK) * kTileK) * kRowBytes];

  // The 16 indices from `origin + index` on. A wants its 8x8 blocks column by column, and B row
  // by row.
  template <bool kIsA>
  RANKPIN_DEVICE Fragment<T> fragment(u32 origin, int index, int k_block) const {
    Fragment<T> fragment;
    const u32 lane = lane_index();
    if constexpr (kSame<T, fp64>) {
      // Any order of K will do if A and B agree. This one has no bank conflict in either layout.
      const u32 mine = locate(origin + lane / 4, lane % 2 * 3 + lane / 2 % 2 * 12);
      fragment.top = load_double(address(mine, locate(index, 2 * k_block)));
      fragment.bottom = load_double(address(mine, locate(index + 8, 2 * k_block)));
    } else {
      const u32 across = lane / 8 % 2, down = lane / 16;
      const u32 block = locate(origin + 8 * (kIsA ? across : down), 8 * (kIsA ? down : across));
      const u32 row = address(block ^ offset_of(lane % 8, 0), locate(index, 16 * k_block));
      ldmatrix<!kKMajor>(fragment.registers, row);
    }
    return fragment;
  }

  RANKPIN_DEVICE static u32 locate(u32 index, u32 k) {
    return kKMajor ? offset_of(index, k) : offset_of(k, index);
  }

  RANKPIN_DEVICE static u32 offset_of(u32 line, u32 element) {
    const u32 chunk = element / kChunkElements;
    return chunk / 8 * kLines * kRowBytes + swizzled(line, chunk % 8) +
           element % kChunkElements * sizeof(T);
  }

  // Swizzled offsets combine by XOR. Beyond one swizzle atom that is an addition, which is free
  // when `constant` is one, so a thread needs a single register for all of its addresses.
  RANKPIN_DEVICE u32 address(u32 mine, u32 constant) const {
    const u32 in_atom = constant % kSwizzleBytes;
    return ((shared_address(bytes) + mine) ^ in_atom) + (constant - in_atom);
  }
};

}  // namespace rankpin::gemm
