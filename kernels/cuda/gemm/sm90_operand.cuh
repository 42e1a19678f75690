// One k-tile of A or B: how TMA loads it, and how wgmma reads it.
#pragma once

#include "gemm/fragment.cuh"
#include "sm90_tma.cuh"
#include "sm90_wgmma.cuh"

namespace rankpin::gemm {

// TMA takes four times as long to fill a row with zeros as to load one. So rows past the end of M
// or N are not loaded at all: what the stage holds there only reaches results that are not stored.
struct OperandMaps {
  TensorMap whole;
  TensorMap edge;  // K-major only: its box ends with the operand
};

// `kExtent` is the tile's size along M or N. `kMulticast` blocks of the cluster need the same tile,
// and each multicasts a part of its rows to all of them.
template <class T, Major kMajor, int kExtent, int kMulticast>
struct Sm90Operand : SwizzledTile<T, kMajor, kExtent> {
  using Tile = SwizzledTile<T, kMajor, kExtent>;
  using Tile::bytes, Tile::kKMajor, Tile::kTileK;
  static constexpr int kPanels = kKMajor ? 1 : ceil_div(kExtent, kTileK);
  static constexpr int kPanelRows = kKMajor ? kExtent : kTileK;
  static constexpr int kPanelBytes = kPanelRows * kRowBytes;
  static constexpr int kPartRows = kPanelRows / kMulticast;
  static_assert(kPartRows % 8 == 0, "a part must be whole swizzle atoms");

  // Loads this block's part of a tile whose first M or N index is `first`, out of `count`.
  class Loader {
   public:
    RANKPIN_DEVICE Loader(const OperandMaps& maps, int batch, int first, int count, int part)
        : batch_(batch), first_(first), part_row_(part * kPartRows) {
      const int present = max(0, min(count - first, kExtent));
      panels_ = kKMajor ? present > part_row_ : ceil_div(present, kTileK);
      map_ = kKMajor && present < part_row_ + kPartRows ? &maps.edge : &maps.whole;
      transaction_bytes = kKMajor ? present * kRowBytes : panels_ * kPanelBytes;
    }

    RANKPIN_DEVICE void load(Sm90Operand& tile, int k_tile, u16 multicast_mask, Mbarrier& barrier,
                             u64 policy) const {
#pragma unroll
      for (int panel = 0; panel < kPanels && panel < panels_; ++panel) {
        const u32 to = shared_address(tile.bytes) + panel * kPanelBytes + part_row_ * kRowBytes;
        if constexpr (kMulticast == 1) {
          tma_load(to, *map_, coord(k_tile, panel), barrier, policy);
        } else {
          tma_multicast(to, *map_, coord(k_tile, panel), barrier, multicast_mask, policy);
        }
      }
    }

    RANKPIN_DEVICE void prefetch(int k_tile) const {
#pragma unroll 1
      for (int panel = 0; panel < panels_; ++panel) tma_prefetch(*map_, coord(k_tile, panel));
    }

    int transaction_bytes;  // per k-tile, from all multicasting blocks

   private:
    RANKPIN_DEVICE TmaCoord coord(int k_tile, int panel) const {
      const int k = k_tile * kTileK;
      return kKMajor ? TmaCoord{k, first_ + part_row_, batch_}
                     : TmaCoord{first_ + panel * kTileK, k + part_row_, batch_};
    }

    const TensorMap* map_;
    int batch_, first_, part_row_, panels_;
  };

  // From M or N index `first` on, a multiple of 64: in either layout, 64 indices take 8 KB.
  RANKPIN_DEVICE SmemDescriptor<kMajor> from(int first) const {
    const u32 address = shared_address(bytes) + first * kRowBytes;
    return kKMajor ? SmemDescriptor<kMajor>::at(address)
                   : SmemDescriptor<kMajor>::at(address, kPanelBytes);
  }
};

}  // namespace rankpin::gemm
