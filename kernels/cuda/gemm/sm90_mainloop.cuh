// A consumer warpgroup's loop along K: from stages in shared memory to sums in registers.
#pragma once

#include "sm90_pipeline.cuh"
#include "sm90_wgmma.cuh"

namespace rankpin::gemm {

// `Ring` has `stages`, each with operands `a` and `b`, and their `pipeline`.
template <class T, class Ring, int kStages, int kStrips, int kTileN>
class Mainloop {
 public:
  using Sums = float[kStrips][kTileN / 2];

  // The tensor cores add fp8 products with only about 14 bits, so each step starts a fresh sum.
  static constexpr bool kPromotes = kSame<T, fp8>;

  __device__ __forceinline__ Mainloop(Ring& ring, int consumer)
      : ring_(ring), consumer_(consumer) {}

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

  // While one consumer adds, the other's product must last. So all else that a step needs is done
  // in the shadow of its own product, even releasing a stage and awaiting the next.
  template <class Meanwhile>
  __device__ __forceinline__ void multiply_and_promote(Sums& sums, int steps, Meanwhile meanwhile) {
#pragma unroll
    for (int i = 0; i < kStrips * kTileN / 2; ++i) sums[i / (kTileN / 2)][i % (kTileN / 2)] = 0;
    ring_.pipeline.wait(at_);
    int used = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        float fresh[kTileN / 2];
        wgmma_fence();
        issue(fresh, strip, false);
        wgmma_commit();
        if (strip == 0) {
          if (step > 0) ring_.pipeline.release(used);
          meanwhile(step);
        }
        if (strip == kStrips - 1) {
          used = at_.stage;
          at_.advance();
          if (step + 1 < steps) ring_.pipeline.wait(at_);
        }
        wgmma_wait<0>();
        pin_registers(fresh);
#pragma unroll
        for (int i = 0; i < kTileN / 2; ++i) sums[strip][i] += fresh[i];
        pin_registers(sums[strip]);
      }
    }
    ring_.pipeline.release(used);
  }

  __device__ __forceinline__ void issue(float (&sums)[kTileN / 2], int strip, bool accumulates) {
    const auto a = ring_.stages[at_.stage].a.from(64 * (consumer_ * kStrips + strip));
    const auto b = ring_.stages[at_.stage].b.from(0);
#pragma unroll
    for (int slice = 0; slice < kRowBytes / 32; ++slice) {
      Wgmma<T, kTileN>::issue(sums, a.k_slice(slice), b.k_slice(slice), accumulates || slice > 0);
    }
  }

  Ring& ring_;
  const int consumer_;
  Cursor<kStages> at_;
};

}  // namespace rankpin::gemm
