// Rows of one head in shared memory on Hopper: loaded by TMA, and multiplied by wgmma.
#pragma once

#include "attention/fragment.cuh"
#include "sm90_tma.cuh"
#include "sm90_wgmma.cuh"

namespace rankpin::attention {

constexpr int kConsumerRows = 64;
constexpr int kWarpsPerConsumer = kWarpgroupThreads / kWarpThreads;

// Each thread's registers after setmaxnreg, with one producer warpgroup.
__host__ __device__ constexpr int producer_registers(int consumers) {
  return consumers <= 2 ? 40 : 32;
}
__host__ __device__ constexpr int consumer_registers(int consumers) {
  return consumers <= 2 ? 232 : consumers == 3 ? 160 : 112;
}

// Tells the compiler that a value read from memory can live in a uniform register.
RANKPIN_DEVICE int uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }

template <class T, int kHeadDim, int kRows>
struct Sm90Tile {
  using Dim = HeadDim<kHeadDim>;
  using Fragments = u32[Dim::kKBlocks][4];  // a warp's 16 rows, as the A operand
  static constexpr int kPanelColumns = kRowBytes / sizeof(T);
  static constexpr int kPanelBytes = kRows * kRowBytes;

  u8 bytes[Dim::kPanels * kPanelBytes];

  RANKPIN_DEVICE void load(const TensorMap& map, TmaCoord from, Mbarrier& full, u64 policy) {
#pragma unroll
    for (int panel = 0; panel < Dim::kPanels; ++panel, from.x += kPanelColumns) {
      tma_load(shared_address(bytes) + panel * kPanelBytes, map, from, full, policy);
    }
  }

  RANKPIN_DEVICE static void prefetch(const TensorMap& map, TmaCoord from) {
#pragma unroll 1
    for (; from.x < kHeadDim; from.x += kPanelColumns) tma_prefetch(map, from);
  }

  RANKPIN_DEVICE void read(Fragments& fragments, int warp) const {
#pragma unroll
    for (int k = 0; k < Dim::kKBlocks; ++k) ldmatrix(fragments[k], fragment_address(warp, k));
  }

  RANKPIN_DEVICE void write(const Fragments& fragments, int warp) {
#pragma unroll
    for (int k = 0; k < Dim::kKBlocks; ++k) stmatrix(fragment_address(warp, k), fragments[k]);
  }

  // The two GEMMs are issued as one wgmma group each. They take the tile as `stages[stage]`, since
  // adding to the first stage's descriptor is cheaper than making a new one.

  // acc = A @ tile^T, where `a` is the `k_major()` or the fragments of a consumer's tile.
  template <class A>
  RANKPIN_DEVICE static void gemm_transposed(float (&acc)[kRows / 2], const A& a,
                                             const Sm90Tile* stages, int stage) {
    const auto b = stages->k_major().plus_bytes(stage * sizeof(Sm90Tile));
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < Dim::kKBlocks; ++k) {
      if constexpr (kSame<A, Fragments>) {
        Wgmma<T, kRows>::issue(acc, a[k], k_block(b, k), k > 0);
      } else {
        using ATile = Sm90Tile<T, kHeadDim, kConsumerRows>;
        Wgmma<T, kRows>::issue(acc, ATile::k_block(a, k), k_block(b, k), k > 0);
      }
    }
    wgmma_commit();
  }

  // acc (+)= A @ tile, where A is in registers.
  RANKPIN_DEVICE static void gemm(float (&acc)[Dim::kPadded / 2], const u32 (&a)[kRows / 16][4],
                                  const Sm90Tile* stages, int stage, bool accumulate = true) {
    const auto b = stages->mn_major().plus_bytes(stage * sizeof(Sm90Tile));
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < kRows / 16; ++k) {
      Wgmma<T, Dim::kPadded>::issue(acc, a[k], b.k_block(k), accumulate || k > 0);
    }
    wgmma_commit();
  }

  RANKPIN_DEVICE SmemDescriptor<Major::kK> k_major() const {
    return SmemDescriptor<Major::kK>::at(shared_address(bytes));
  }

  RANKPIN_DEVICE SmemDescriptor<Major::kMN> mn_major(int first_panel = 0) const {
    return SmemDescriptor<Major::kMN>::at(shared_address(bytes), kPanelBytes)
        .plus_bytes(first_panel * kPanelBytes);
  }

  RANKPIN_DEVICE static auto k_block(SmemDescriptor<Major::kK> tile, int k) {
    return tile.plus_bytes(k / 4 * kPanelBytes).k_block(k % 4);
  }

 private:
  RANKPIN_DEVICE u32 fragment_address(int warp, int k) const {
    const int row = warp * kFragmentRows + lane_index() % 16;
    const u32 panel = shared_address(bytes) + k / 4 * kPanelBytes;
    return panel + swizzled(row, k % 4 * 2 + lane_index() / 16);
  }
};

}  // namespace rankpin::attention
