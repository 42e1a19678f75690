// The stream-K fixup: reducing partial accumulators among the clusters that share a tile.
//
// The cluster with the tile's last k-tile adds the others' in a fixed order, so results repeat bit
// for bit. It only waits for clusters with lower numbers, which the GPU starts first, so there is
// no deadlock even when other kernels hold some of the SMs.
#pragma once

#include "kernel.cuh"

namespace rankpin::gemm {

RANKPIN_DEVICE void store_release(u64* to, u64 value) {
  asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(to), "l"(value) : "memory");
}

RANKPIN_DEVICE u64 load_acquire(const u64* from) {
  u64 value;
  asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
  return value;
}

// 16 bytes of an accumulator, past L1.
RANKPIN_DEVICE void store_chunk(float4* to, const float* from) {
  __stcg(to, make_float4(from[0], from[1], from[2], from[3]));
}
RANKPIN_DEVICE void store_chunk(float4* to, const double* from) {
  __stcg(reinterpret_cast<double2*>(to), make_double2(from[0], from[1]));
}
RANKPIN_DEVICE void add_chunk(float* to, const float4* from) {
  const float4 part = __ldcg(from);
  to[0] += part.x, to[1] += part.y, to[2] += part.z, to[3] += part.w;
}
RANKPIN_DEVICE void add_chunk(double* to, const float4* from) {
  const double2 part = __ldcg(reinterpret_cast<const double2*>(from));
  to[0] += part.x, to[1] += part.y;
}

// A slot per consumer warp of the grid. A flag holds `token` while its slot is full: the token is
// random, so the memory needs no clearing first.
struct StreamKWorkspace {
  float4* partials;
  u64* flags;
  u64 token;

  template <class Compute, int kMmasM, int kCount>
  RANKPIN_DEVICE void store_partial(int slot, const Compute (&acc)[kMmasM][kCount]) const {
    float4* to = partials + slot * int(sizeof(acc) / 16 * kWarpThreads) + lane_index();
#pragma unroll
    for (int i = 0; i < kMmasM * kCount; i += 16 / sizeof(Compute), to += kWarpThreads) {
      store_chunk(to, &acc[i / kCount][i % kCount]);
    }
    __syncwarp();
    if (lane_index() == 0) store_release(flags + slot, token);
    __syncwarp();
  }

  template <class Compute, int kMmasM, int kCount>
  RANKPIN_DEVICE void add_partial(int slot, Compute (&acc)[kMmasM][kCount]) const {
    while (!__all_sync(kAllLanes, load_acquire(flags + slot) == token)) {
    }
    if (lane_index() == 0) flags[slot] = 0;

    const float4* from = partials + slot * int(sizeof(acc) / 16 * kWarpThreads) + lane_index();
#pragma unroll
    for (int i = 0; i < kMmasM * kCount; i += 16 / sizeof(Compute), from += kWarpThreads) {
      add_chunk(&acc[i / kCount][i % kCount], from);
    }
  }
};

}  // namespace rankpin::gemm
