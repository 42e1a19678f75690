// Mbarriers, and the multistage producer-consumer pipeline.
#pragma once

#include "kernel.cuh"
#include "shared_memory.cuh"

namespace rankpin {

// A phase completes when all arrivals and all expected transaction bytes are in.
struct Mbarrier {
  u64 state;

  RANKPIN_DEVICE u32 address() const { return shared_address(this); }

  RANKPIN_DEVICE void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals)
                 : "memory");
  }

  RANKPIN_DEVICE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  // With a predicate: after a branch, ptxas may take a whole loop for divergent.
  RANKPIN_DEVICE void arrive_if(bool predicate) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %1, 0;"
        "  @p mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(address()),
        "r"(int(predicate))
        : "memory");
  }

  // Arrive on the same barrier in another block of the cluster.
  RANKPIN_DEVICE void arrive_remote(int block) {
    asm volatile(
        "{ .reg .b32 peer; mapa.shared::cluster.u32 peer, %0, %1;"
        "  mbarrier.arrive.shared::cluster.b64 _, [peer]; }" ::"r"(address()),
        "r"(block)
        : "memory");
  }

  RANKPIN_DEVICE void arrive_and_expect_tx(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }

  // The current phase also waits for this thread's earlier cp.async copies.
  RANKPIN_DEVICE void expect_cp_async() {
    asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(address()) : "memory");
  }

  // Wait until the phase with this parity completes. On a new barrier, phase 1 has.
  RANKPIN_DEVICE void wait(u32 phase) {
    asm volatile(
        "{ .reg .pred ended; again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;"
        "  @!ended bra again; }" ::"r"(address()),
        "r"(phase)
        : "memory");
  }
};

// All threads call this between the barriers' `init` and their first use.
template <int kClusterSize = 1>
RANKPIN_DEVICE void sync_barrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  __syncthreads();
  if constexpr (kClusterSize > 1) {
    asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::
                     : "memory");
  }
}

// A stage and its phase. Producer and consumers each keep their own, across tiles.
template <int kStages>
struct PipelineState {
  int stage = 0;
  u32 phase = 0;

  RANKPIN_DEVICE void advance() {
    if (++stage == kStages) {
      stage = 0;
      phase ^= 1;
    }
  }
};

// How a pipeline waits, unless it is given a `Tracer` (see trace.cuh).
struct Untraced {
  RANKPIN_DEVICE void wait_until_empty(Mbarrier& barrier, u32 phase) { barrier.wait(phase); }
  RANKPIN_DEVICE void wait_until_full(Mbarrier& barrier, u32 phase) { barrier.wait(phase); }
};

// With multicast, every block writes into its peers' stages, so a stage is only free once the
// consumers of the whole cluster have released it.
template <int kStages, int kClusterSize = 1>
struct Pipeline {
  Mbarrier full[kStages];
  Mbarrier empty[kStages];

  // By one thread.
  RANKPIN_DEVICE void init(int consumer_warps, int producers = 1) {
#pragma unroll
    for (int stage = 0; stage < kStages; ++stage) {
      full[stage].init(producers);
      empty[stage].init(consumer_warps * kClusterSize);
    }
  }

  template <class Waiter = Untraced>
  RANKPIN_DEVICE void producer_wait(PipelineState<kStages> state, Waiter&& waiter = {}) {
    waiter.wait_until_empty(empty[state.stage], state.phase ^ 1);
  }

  // By the producer thread: wait for a free stage, and get the barrier for its loads to signal.
  template <class Waiter = Untraced>
  RANKPIN_DEVICE Mbarrier& producer_acquire(PipelineState<kStages> state, int bytes,
                                            Waiter&& waiter = {}) {
    producer_wait(state, waiter);
    full[state.stage].arrive_and_expect_tx(bytes);
    return full[state.stage];
  }

  // By the producer thread, last of all: no block may exit while a peer can still signal it.
  RANKPIN_DEVICE void producer_tail(PipelineState<kStages> state) {
    if constexpr (kClusterSize > 1) {
      for (int stage = 0; stage < kStages; ++stage, state.advance()) producer_wait(state);
    }
  }

  // By whole consumer warps.
  template <class Waiter = Untraced>
  RANKPIN_DEVICE void consumer_wait(PipelineState<kStages> state, Waiter&& waiter = {}) {
    waiter.wait_until_full(full[state.stage], state.phase);
  }

  RANKPIN_DEVICE void consumer_release(int stage) {
    if constexpr (kClusterSize == 1) {
      if (lane_index() == 0) empty[stage].arrive();
    } else {
      if (lane_index() < kClusterSize) empty[stage].arrive_remote(lane_index());
    }
  }
};

}  // namespace rankpin
