// A consumer warpgroup's loop along K: from stages in shared memory to sums in registers.
#pragma once

#include "sm90_pipeline.cuh"
#include "sm90_wgmma.cuh"

namespace rankpin::gemm {

// `Ring` has `stages`, each with operands `a` and `b`, and their `pipeline`.
template <class T, class Ring, int kStages, int kStrips, int kTileN, int kConsumers, int kX>
class Mainloop {
 public:
  using Sums = float[kStrips][kTileN / 2];

  // The tensor cores add fp8 products with only about 14 bits, so each step starts a fresh sum.
  static constexpr bool kPromotes = kSame<T, fp8>;

  __device__ __forceinline__ Mainloop(Ring& ring, int consumer) : ring_(ring), consumer_(consumer) {
    if (kTakesTurns && consumer == kConsumers - 1) pass_turn();
  }

  // `meanwhile` runs once a step, while the tensor cores are busy.
  template <class Meanwhile>
  __device__ __forceinline__ void multiply(Sums& sums, int steps, Meanwhile meanwhile) {
    __builtin_assume(steps > 0);
    if constexpr (kPromotes) {
      multiply_and_promote(sums, steps, meanwhile);
    } else {
      multiply_in_place(sums, steps, meanwhile);
    }
  }

 private:
  // Left alone, consumers fall into step, and the tensor cores idle while all of them add.
  static constexpr bool kTakesTurns = kPromotes && kConsumers > 1 && kX & 1;

  template <class Meanwhile>
  __device__ __forceinline__ void multiply_in_place(Sums& sums, int steps, Meanwhile meanwhile) {
    int in_flight = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, at_.advance()) {
      ring_.pipeline.wait(at_);
      wgmma_fence();
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) issue(sums[strip], strip, step > 0);
      wgmma_commit();
      wgmma_wait<1>();
      if (step > 0) ring_.pipeline.release(in_flight);
      in_flight = at_.stage;
      meanwhile(step);
    }
    wgmma_wait<0>();
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) pin_registers(sums[strip]);
    ring_.pipeline.release(in_flight);
  }

  template <class Meanwhile>
  __device__ __forceinline__ void multiply_and_promote(Sums& sums, int steps, Meanwhile meanwhile) {
#pragma unroll
    for (int i = 0; i < kStrips * kTileN / 2; ++i) sums[i / (kTileN / 2)][i % (kTileN / 2)] = 0;
    ring_.pipeline.wait(at_);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        float fresh[kTileN / 2];
        if (!(kX & 2) && strip == 0 && step > 0) ring_.pipeline.wait(at_);
        if constexpr (kTakesTurns) await_turn();
        wgmma_fence();
        issue(fresh, strip, false);
        wgmma_commit();
        if constexpr (kTakesTurns) pass_turn();
        const int stage = at_.stage;
        if (strip == 0) meanwhile(step);
        if (strip == kStrips - 1) {
          at_.advance();
          if (kX & 2 && step + 1 < steps) ring_.pipeline.wait(at_);
        }
        wgmma_wait<0>();
        pin_registers(fresh);
        if (strip == kStrips - 1) ring_.pipeline.release(stage);
#pragma unroll
        for (int i = 0; i < kTileN / 2; ++i) sums[strip][i] += fresh[i];
        pin_registers(sums[strip]);
      }
    }
  }

  __device__ __forceinline__ void issue(float (&sums)[kTileN / 2], int strip, bool accumulates) {
    const auto a = ring_.stages[at_.stage].a.from(64 * (consumer_ * kStrips + strip));
    const auto b = ring_.stages[at_.stage].b.from(0);
#pragma unroll
    for (int slice = 0; slice < kRowBytes / 32; ++slice) {
      Wgmma<T, kTileN>::issue(sums, a.k_slice(slice), b.k_slice(slice), accumulates || slice > 0);
    }
  }

  __device__ __forceinline__ void await_turn() { named_sync(1 + consumer_, 2 * kWarpgroupThreads); }
  __device__ __forceinline__ void pass_turn() {
    named_arrive(consumer_ == kConsumers - 1 ? 1 : 2 + consumer_, 2 * kWarpgroupThreads);
  }

  Ring& ring_;
  const int consumer_;
  Cursor<kStages> at_;
};

}  // namespace rankpin::gemm
