// TMA, the tensor memory accelerator: one thread copies a whole box between global and shared
// memory. Loads fill what lies outside the tensor with zeros, and stores leave it out, except that
// they always write whole 16-byte chunks.
#pragma once

#include "sm90_pipeline.cuh"

namespace rankpin {

// Encoded by the host, always with four dimensions.
struct alignas(64) TensorMap {
  u64 opaque[16];

  RANKPIN_DEVICE void prefetch() const {
    asm volatile("prefetch.tensormap [%0];" ::"l"(this) : "memory");
  }
};

// The origin of a box in elements, contiguous dimension first.
struct TmaCoord {
  int x, y, z = 0, w = 0;
};

// The L2 eviction priority of the lines that a copy touches.
enum class Evict { kNormal, kFirst };

RANKPIN_DEVICE u64 l2_policy(Evict evict) {
  u64 policy;
  if (evict == Evict::kFirst) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  } else {
    // Not evict_normal: that one demotes the line, which keeps requests for it from being merged.
    asm("createpolicy.fractional.L2::evict_unchanged.b64 %0;" : "=l"(policy));
  }
  return policy;
}

RANKPIN_DEVICE void tma_load(u32 to, const TensorMap& map, TmaCoord coord, Mbarrier& barrier,
                             u64 policy = l2_policy(Evict::kNormal)) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(to),
      "l"(&map), "r"(coord.x), "r"(coord.y), "r"(coord.z), "r"(coord.w), "r"(barrier.address()),
      "l"(policy)
      : "memory");
}

// Fills the same address, and signals the same barrier, in each block of `block_mask`.
RANKPIN_DEVICE void tma_multicast(u32 to, const TensorMap& map, TmaCoord coord, Mbarrier& barrier,
                                  u16 block_mask, u64 policy = l2_policy(Evict::kNormal)) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3, %4, %5}], [%6], %7, %8;" ::"r"(to),
      "l"(&map), "r"(coord.x), "r"(coord.y), "r"(coord.z), "r"(coord.w), "r"(barrier.address()),
      "h"(block_mask), "l"(policy)
      : "memory");
}

// L2 is the point of coherence, so this is safe even before `wait_on_dependencies`.
RANKPIN_DEVICE void tma_prefetch(const TensorMap& map, TmaCoord coord) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
               "r"(coord.x), "r"(coord.y), "r"(coord.z), "r"(coord.w)
               : "memory");
}

// Each thread that wrote shared memory calls this before TMA or wgmma may read it.
RANKPIN_DEVICE void fence_proxy_async() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

RANKPIN_DEVICE void tma_store(const TensorMap& map, TmaCoord coord, u32 from) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(coord.x), "r"(coord.y), "r"(coord.z), "r"(coord.w), "r"(from)
      : "memory");
}

// Wait until all but this thread's newest `kPending` stores have read their shared memory.
template <int kPending>
RANKPIN_DEVICE void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

}  // namespace rankpin
