// Barriers, and the ring of shared-memory stages through which a producer feeds consumers.
#pragma once

#include "kernel.cuh"
#include "shared_memory.cuh"

namespace rankpin {

// An mbarrier. A phase ends when all arrivals and all expected bytes are in.
struct Barrier {
  u64 state;

  __device__ __forceinline__ u32 address() const { return shared_address(this); }

  __device__ __forceinline__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals)
                 : "memory");
  }

  __device__ __forceinline__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  // Arrive on this barrier's twin in another block of the cluster.
  __device__ __forceinline__ void arrive_in(int block) {
    asm volatile(
        "{ .reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1;"
        "  mbarrier.arrive.shared::cluster.b64 _, [twin]; }" ::"r"(address()),
        "r"(block)
        : "memory");
  }

  __device__ __forceinline__ void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }

  // Wait for the end of the phase with this parity. On a new barrier, parity 1 has ended.
  __device__ __forceinline__ void wait(u32 parity) {
    asm volatile(
        "{ .reg .pred ended; again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;"
        "  @!ended bra again; }" ::"r"(address()),
        "r"(parity)
        : "memory");
  }
};

// All threads call this between the barriers' `init` and their first use.
template <int kClusterBlocks = 1>
__device__ __forceinline__ void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  __syncthreads();
  if constexpr (kClusterBlocks > 1) {
    asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::
                     : "memory");
  }
}

// The hardware's numbered barriers, for part of a block. Number 0 is `__syncthreads`.
__device__ __forceinline__ void named_sync(int number, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}
__device__ __forceinline__ void named_arrive(int number, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

// A place in a ring of stages. Producer and consumers each keep their own, across tiles.
template <int kStages>
struct Cursor {
  int stage = 0;
  u32 parity = 0;

  __device__ __forceinline__ void advance() {
    if (++stage == kStages) {
      stage = 0;
      parity ^= 1;
    }
  }
};

// With multicast, every block writes into its peers' stages, so a stage is only free once the
// consumers of the whole cluster have released it.
template <int kStages, int kClusterBlocks = 1>
struct Pipeline {
  Barrier full[kStages];
  Barrier empty[kStages];

  // By one thread.
  __device__ __forceinline__ void init(int consumer_warps) {
#pragma unroll
    for (int stage = 0; stage < kStages; ++stage) {
      full[stage].init(1);
      empty[stage].init(consumer_warps * kClusterBlocks);
    }
  }

  // By the producer thread: wait for a free stage, and get the barrier for its loads to signal.
  __device__ __forceinline__ Barrier& acquire(Cursor<kStages> at, int bytes) {
    empty[at.stage].wait(at.parity ^ 1);
    full[at.stage].arrive_expecting(bytes);
    return full[at.stage];
  }

  // By the producer thread, last of all: no block may exit while a peer can still signal it.
  __device__ __forceinline__ void drain(Cursor<kStages> at) {
    if constexpr (kClusterBlocks > 1) {
      for (int stage = 0; stage < kStages; ++stage, at.advance()) {
        empty[at.stage].wait(at.parity ^ 1);
      }
    }
  }

  // By whole consumer warps.
  __device__ __forceinline__ void wait(Cursor<kStages> at) { full[at.stage].wait(at.parity); }

  __device__ __forceinline__ void release(int stage) {
    if constexpr (kClusterBlocks == 1) {
      if (lane_index() == 0) empty[stage].arrive();
    } else {
      if (lane_index() < kClusterBlocks) empty[stage].arrive_in(lane_index());
    }
  }
};

}  // namespace rankpin
