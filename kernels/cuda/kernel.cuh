// What a kernel is, and where a thread stands in it.
#pragma once

#include "numbers.cuh"

namespace rankpin {

// A kernel is a struct derived from this one, with a `Params` type and a static
// `run(const Params&)`. The host reads these constants from the loaded module.
//
// From sm_90 on, a kernel may start while the one before it in the stream is still running, so
// it must call `wait_for_earlier_kernels` before it reads or writes global memory.
struct Kernel {
  static constexpr int kThreads = 256;
  static constexpr int kBlocksPerSm = 1;
  static constexpr int kClusterBlocks = 1;
  static constexpr int kSharedBytes = 0;
};

constexpr int kWarpThreads = 32;
constexpr int kWarpgroupThreads = 128;
constexpr u32 kAllLanes = 0xffffffff;

__device__ __forceinline__ void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ __forceinline__ void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ __forceinline__ int lane_index() { return threadIdx.x % kWarpThreads; }

// The shuffle proves to the compiler that the value is the same across the warp, so whatever
// follows from it can live in uniform registers.
__device__ __forceinline__ int warp_index() {
  return __shfl_sync(kAllLanes, threadIdx.x / kWarpThreads, 0);
}

// True in one lane of a converged warp, and always the same one.
__device__ __forceinline__ bool elect_one() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
}

__device__ __forceinline__ int block_in_cluster() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

// Every warp of a warpgroup must call these together.
template <int kRegisters>
__device__ __forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
__device__ __forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

}  // namespace rankpin

#define RANKPIN_DEFINE_KERNEL(name, K)                                                      \
  extern "C" __global__ void __launch_bounds__(K::kThreads, K::kBlocksPerSm)                \
      name(const __grid_constant__ K::Params params) {                                      \
    K::run(params);                                                                         \
  }                                                                                         \
  extern "C" {                                                                              \
  __device__ int launch_traits[] = {K::kThreads, K::kClusterBlocks, K::kSharedBytes,        \
                                    sizeof(K::Params), alignof(K::Params)};                 \
  }
