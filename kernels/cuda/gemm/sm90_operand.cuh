// One step's tile of A or B: how TMA brings it in, and how wgmma reads it.
#pragma once

#include "sm90_tma.cuh"
#include "sm90_wgmma.cuh"

namespace rankpin::gemm {

// TMA takes four times as long to fill a row with zeros as to load one. So rows past the end of M
// or N are not loaded at all: what the stage holds there only reaches results that are not stored.
struct OperandMaps {
  TensorMap whole;
  TensorMap edge;  // K-major only: its box ends with the operand
};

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

  // Loads this block's part of a tile whose first M or N index is `first`, out of `count`.
  class Loader {
   public:
    __device__ __forceinline__ Loader(const OperandMaps& maps, int batch, int first, int count,
                                      int part)
        : batch_(batch), first_(first), skipped_(part * kPartRows) {
      const int present = max(0, min(count - first, kExtent));
      panels_ = kKMajor ? present > skipped_ : ceil_div(present, kDepth);
      map_ = kKMajor && present < skipped_ + kPartRows ? &maps.edge : &maps.whole;
      arriving_bytes = kKMajor ? present * kRowBytes : panels_ * kPanelBytes;
    }

    __device__ __forceinline__ void load(Sm90Operand& tile, int step, u16 sharers, Barrier& done,
                                         u64 policy) const {
#pragma unroll
      for (int panel = 0; panel < kPanels && panel < panels_; ++panel) {
        const u32 to = shared_address(tile.bytes) + panel * kPanelBytes + skipped_ * kRowBytes;
        if constexpr (kSharers == 1) {
          tma_load(to, *map_, corner(step, panel), done, policy);
        } else {
          tma_multicast(to, *map_, corner(step, panel), done, sharers, policy);
        }
      }
    }

    __device__ __forceinline__ void prefetch(int step) const {
#pragma unroll 1
      for (int panel = 0; panel < panels_; ++panel) tma_prefetch(*map_, corner(step, panel));
    }

    int arriving_bytes;  // in a step, from all sharers

   private:
    __device__ __forceinline__ Corner corner(int step, int panel) const {
      const int k = step * kDepth;
      return kKMajor ? Corner{k, first_ + skipped_, batch_}
                     : Corner{first_ + panel * kDepth, k + skipped_, batch_};
    }

    const TensorMap* map_;
    int batch_, first_, skipped_, panels_;
  };

  // From M or N index `first` on, a multiple of 64: in either layout, 64 indices take 8 KB.
  __device__ __forceinline__ SharedOperand<kMajor> from(int first) const {
    const u32 address = shared_address(bytes) + first * kRowBytes;
    return kKMajor ? SharedOperand<kMajor>::at(address)
                   : SharedOperand<kMajor>::at(address, kPanelBytes);
  }
};

}  // namespace rankpin::gemm
