// Every block does the same arithmetic and says on which SM it ran, so that a faulty SM is outvoted.
#pragma once

#include "kernel.cuh"
#include "sm80_mma.cuh"

namespace rankpin::burn {

struct SmTest : Kernel {
  static constexpr int kSteps = 2048;

  enum Unit { kInteger, kFp32, kFp64, kTensorCore, kUnits };

  struct Result {
    u32 sm;
    u32 checksums[kUnits];
  };

  struct Params {
    const u32* seeds;  // by SM, and all equal
    Result* results;   // by block, and zeroed
  };

  RANKPIN_DEVICE static void run(const Params& params) {
    u32 sm;
    asm("mov.u32 %0, %%smid;" : "=r"(sm));
    wait_on_dependencies();
    u32 state = params.seeds[sm] + threadIdx.x;
    u32 checksums[kUnits] = {};
    for (int step = 0; step < kSteps; ++step) {
      u32 random[6];
#pragma unroll
      for (u32& word : random) word = next_random(state);
      fold(checksums[kInteger], __umulhi(random[0], random[1]) + random[2]);

      fold(checksums[kFp32],
           __float_as_uint(fmaf(as_float(random[0]), as_float(random[1]), as_float(random[2]))));

      const double wide = fma(as_double(random[0], random[1]), as_double(random[2], random[3]),
                              as_double(random[4], random[5]));
      fold(checksums[kFp64], __double2hiint(wide));
      fold(checksums[kFp64], __double2loint(wide));

      float sums[4] = {};
      const u32 a[4] = {as_bf16x2(random[0]), as_bf16x2(random[1]), as_bf16x2(random[2]),
                        as_bf16x2(random[3])};
      mma<bf16>(sums, a, as_bf16x2(random[4]), as_bf16x2(random[5]));
#pragma unroll
      for (const float sum : sums) fold(checksums[kTensorCore], __float_as_uint(sum));
    }
    Result& result = params.results[blockIdx.x];
    result.sm = sm;
#pragma unroll
    for (int unit = 0; unit < kUnits; ++unit) atomicAdd(&result.checksums[unit], checksums[unit]);
  }

  RANKPIN_DEVICE static u32 next_random(u32& state) {
    state = state * 1664525 + 1013904223;
    return state ^ (state >> 16);
  }

  // One to one in both arguments, so a single wrong value always changes the checksum.
  RANKPIN_DEVICE static void fold(u32& checksum, u32 value) {
    checksum = (__funnelshift_l(checksum, checksum, 5) ^ value) * 0x9e3779b1;
  }

  // Random signs and mantissas with magnitudes from 0.5 to 2, so that nothing overflows.
  RANKPIN_DEVICE static float as_float(u32 bits) {
    return __uint_as_float((bits & 0x80ffffff) | 0x3f000000);
  }
  RANKPIN_DEVICE static double as_double(u32 high, u32 low) {
    return __hiloint2double((high & 0x801fffff) | 0x3fe00000, low);
  }
  RANKPIN_DEVICE static u32 as_bf16x2(u32 bits) { return (bits & 0x80ff80ff) | 0x3f003f00; }
};

}  // namespace rankpin::burn
