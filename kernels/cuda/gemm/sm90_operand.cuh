// One step's tile of A or B: how TMA brings it in, and how wgmma reads it.
#pragma once

#include "sm90_tma.cuh"
#include "sm90_wgmma.cuh"

namespace rankpin::gemm {

// `kExtent` is the tile's size along M or N. `kSharers` blocks of the cluster need the same tile,
// and each loads a part of its rows for all of them.
template <class T, Major kMajor, int kExtent, int kSharers>
struct Sm90Operand {
  static constexpr bool kKMajor = kMajor == Major::kK;
  static constexpr int kDepth = kRowBytes / sizeof(T);
  static constexpr int kPanels = kKMajor ? 1 : ceil_div(kExtent, kDepth);
  static constexpr int kPanelRows = kKMajor ? kExtent : kDepth;
  static constexpr int kPanelBytes = kPanelRows * kRowBytes;
  static constexpr int kPartRows = kPanelRows / kSharers;
  static_assert(kPartRows % 8 == 0, "a part must be whole swizzle patterns");

  u8 bytes[kPanels * kPanelBytes];

  // Where a block's part of the tile is in global memory.
  struct Origin {
    int batch, index, part;

    __device__ __forceinline__ Corner corner(int step, int panel) const {
      const int k = step * kDepth, skipped = part * kPartRows;
      return kKMajor ? Corner{k, index + skipped, batch}
                     : Corner{index + panel * kDepth, k + skipped, batch};
    }
  };

  __device__ __forceinline__ void load(const TensorMap& map, Origin from, int step, u16 sharers,
                                       Barrier& done, u64 policy) {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      const u32 to = shared_address(bytes) + panel * kPanelBytes + from.part * kPartRows * kRowBytes;
      if constexpr (kSharers == 1) {
        tma_load(to, map, from.corner(step, panel), done, policy);
      } else {
        tma_multicast(to, map, from.corner(step, panel), done, sharers, policy);
      }
    }
  }

  __device__ __forceinline__ static void prefetch(const TensorMap& map, Origin from, int step) {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) tma_prefetch(map, from.corner(step, panel));
  }

  // From M or N index `first` on, a multiple of 64: in either layout, 64 indices take 8 KB.
  __device__ __forceinline__ SharedOperand<kMajor> from(int first) const {
    const u32 address = shared_address(bytes) + first * kRowBytes;
    return kKMajor ? SharedOperand<kMajor>::at(address)
                   : SharedOperand<kMajor>::at(address, kPanelBytes);
  }
};

}  // namespace rankpin::gemm
