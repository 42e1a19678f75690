// The kernel interface, thread indices, programmatic dependent launch and warp specialisation.
#pragma once

#include "numbers.cuh"

namespace rankpin {

// A kernel is a struct derived from this one, with a `Params` type and a static
// `run(const Params&)`. The host reads these constants from the loaded module.
//
// From sm_90 on, kernels use programmatic dependent launch: one may start while its predecessor in
// the stream still runs, so it must call `wait_on_dependencies` before it accesses global memory.
struct Kernel {
  static constexpr int kThreads = 256;
  static constexpr int kBlocksPerSm = 1;
  static constexpr int kClusterSize = 1;
  static constexpr int kSharedBytes = 0;
};

constexpr int kWarpThreads = 32;
constexpr int kWarpgroupThreads = 128;
constexpr u32 kAllLanes = 0xffffffff;

RANKPIN_DEVICE void wait_on_dependencies() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

RANKPIN_DEVICE void launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

RANKPIN_DEVICE int lane_index() { return threadIdx.x % kWarpThreads; }

// The shuffle proves to the compiler that the value is the same across the warp, so whatever
// follows from it can live in uniform registers.
RANKPIN_DEVICE int warp_index() { return __shfl_sync(kAllLanes, threadIdx.x / kWarpThreads, 0); }

// True in one lane of a converged warp, and always the same one.
RANKPIN_DEVICE bool elect_one() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
}

RANKPIN_DEVICE int cluster_rank() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

// Named barriers synchronise part of a block. Number 0 is `__syncthreads`.
RANKPIN_DEVICE void named_barrier_sync(int number, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}
RANKPIN_DEVICE void named_barrier_arrive(int number, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

// Every warp of a warpgroup must call these together.
template <int kRegisters>
RANKPIN_DEVICE void warpgroup_reg_dealloc() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
RANKPIN_DEVICE void warpgroup_reg_alloc() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

}  // namespace rankpin

#define RANKPIN_DEFINE_KERNEL(name, K)                                                      \
  extern "C" __global__ void __launch_bounds__(K::kThreads, K::kBlocksPerSm)                \
      name(const __grid_constant__ K::Params params) {                                      \
    K::run(params);                                                                         \
  }                                                                                         \
  extern "C" {                                                                              \
  __device__ int launch_traits[] = {K::kThreads, K::kClusterSize, K::kSharedBytes,        \
                                    sizeof(K::Params), alignof(K::Params)};                 \
  }
