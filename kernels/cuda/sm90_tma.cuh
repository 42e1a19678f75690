// The tensor memory accelerator: one thread copies a whole box between global and shared memory.
// Loads fill what lies outside the tensor with zeros, and stores leave it out, except that they
// always write whole 16-byte pieces.
#pragma once

#include "sm90_pipeline.cuh"

namespace rankpin {

// Encoded by the host, always with four dimensions.
struct alignas(64) TensorMap {
  u64 opaque[16];

  __device__ __forceinline__ void prefetch() const {
    asm volatile("prefetch.tensormap [%0];" ::"l"(this) : "memory");
  }
};

// The corner of a box in elements, contiguous dimension first.
struct Corner {
  int x, y, z = 0, w = 0;
};

// How soon L2 should give up the lines that a copy touches.
enum class Evict { kNormal, kFirst };

__device__ __forceinline__ u64 l2_policy(Evict evict) {
  u64 policy;
  if (evict == Evict::kFirst) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  } else {
    // Not evict_normal: that one demotes the line, which keeps requests for it from being merged.
    asm("createpolicy.fractional.L2::evict_unchanged.b64 %0;" : "=l"(policy));
  }
  return policy;
}

__device__ __forceinline__ void tma_load(u32 to, const TensorMap& map, Corner at, Barrier& done,
                                         u64 policy = l2_policy(Evict::kNormal)) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(to),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(done.address()), "l"(policy)
      : "memory");
}

// Fills the same place, and signals the same barrier, in each block whose bit is set in `blocks`.
__device__ __forceinline__ void tma_multicast(u32 to, const TensorMap& map, Corner at,
                                              Barrier& done, u16 blocks,
                                              u64 policy = l2_policy(Evict::kNormal)) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3, %4, %5}], [%6], %7, %8;" ::"r"(to),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(done.address()), "h"(blocks),
      "l"(policy)
      : "memory");
}

// L2 is where writes meet, so this is safe even before `wait_for_earlier_kernels`.
__device__ __forceinline__ void tma_prefetch(const TensorMap& map, Corner at) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
               "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w)
               : "memory");
}

// Each thread that wrote shared memory calls this before TMA or wgmma may read it.
__device__ __forceinline__ void fence_shared_writes() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ __forceinline__ void tma_store(const TensorMap& map, Corner at, u32 from) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(from)
      : "memory");
}

// Wait until all but this thread's newest `kPending` stores have read their shared memory.
template <int kPending>
__device__ __forceinline__ void wait_for_tma_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

}  // namespace rankpin
