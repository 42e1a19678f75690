// Online softmax on matrix fragments. A warp holds 16 rows, each spread over a quad of lanes; a
// lane's value i lies in its upper or lower row, `half_of(i)`, at `column_of(i)` + `quad_column()`.
#pragma once

#include "attention/problem.cuh"

#ifndef X
#define X 0
#endif

namespace rankpin::attention {

constexpr int kFragmentRows = 16;

__device__ constexpr int half_of(int i) { return i / 2 % 2; }
__device__ constexpr int column_of(int i) { return i / 4 * 8 + i % 2; }
__device__ __forceinline__ int quad_column() { return lane_index() % 4 * 2; }
__device__ __forceinline__ int row_of(int half) { return lane_index() / 4 + 8 * half; }

constexpr float kLowest = -3.4028234e38f;
__device__ __forceinline__ float minus_infinity() { return __uint_as_float(0xff800000); }

__device__ __forceinline__ float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ float poly_two(float x) {
  x = fmaxf(x, -126.f);
  const float t = x + 12582912.f, f = x - (t - 12582912.f);
  const float p = fmaf(fmaf(fmaf(0.05517167f, f, 0.24261113f), f, 0.69326097f), f, 0.99992806f);
  return __int_as_float(__float_as_int(p) + (__float_as_int(t) << 23));
}

// Combine `value` over lanes that differ only in the bits from `kFirst` up to `kEnd`.
template <int kFirst, int kEnd, class Combine>
__device__ __forceinline__ float across_lanes(float value, Combine combine) {
#pragma unroll
  for (int bit = kFirst; bit < kEnd; bit *= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, bit));
  }
  return value;
}
template <int kFirst = 1, int kEnd = 4>
__device__ __forceinline__ float max_of_lanes(float value) {
  return across_lanes<kFirst, kEnd>(value, [](float a, float b) { return fmaxf(a, b); });
}
template <int kFirst = 1, int kEnd = 4>
__device__ __forceinline__ float sum_of_lanes(float value) {
  return across_lanes<kFirst, kEnd>(value, [](float a, float b) { return a + b; });
}

// Give a block of scores the sign of the scale, and hide those that the rows from `row` on may
// not see.
template <int kPack, bool kNegated, int kCount>
__device__ __forceinline__ void mask(float (&scores)[kCount], const Problem& problem, int row,
                                     int block) {
  constexpr int kKeys = 2 * kCount;
  if constexpr (kNegated) {
#pragma unroll
    for (float& score : scores) score = -score;
  }
  if ((block + 1) * kKeys <= problem.keys_seen_by(row / kPack)) return;
  int seen[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    seen[half] = problem.keys_seen_by((row + row_of(half)) / kPack) - block * kKeys - quad_column();
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (column_of(i) >= seen[half_of(i)]) scores[i] = minus_infinity();
  }
}

// Weights as the left operand of the second product, in slices of 16 keys.
template <class T, int kSlices>
__device__ __forceinline__ void round_weights(u32 (&to)[kSlices][4],
                                              const float (&weights)[8 * kSlices]) {
#pragma unroll
  for (int i = 0; i < 4 * kSlices; ++i) {
    if constexpr (X & 16) to[i / 4][i % 4] = __byte_perm(__float_as_uint(weights[2 * i]), __float_as_uint(weights[2 * i + 1]), 0x7632);
    else to[i / 4][i % 4] = pack<T>(weights[2 * i], weights[2 * i + 1]);
  }
}

// What the sums so far must be multiplied by, now that the rows' peaks may have moved.
struct Decay {
  bool needed = false;  // the same across the warp
  float factor[2];

  template <int kCount>
  __device__ __forceinline__ void apply(float (&sums)[kCount]) const {
    if (!needed) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] *= factor[half_of(i)];
  }
};

// A weight is 2^((score - peak) * scale). Any peak gives the same quotient in the end, so the peaks
// stay where they are until some weight of the warp would pass 2^kHeadroom. Most blocks then need
// no row maximum, no shuffle and no rescaling.
struct Softmax {
  static constexpr float kHeadroom = 4;
  // Beyond this, the rounding of peak * scale would show in the weights.
  static constexpr float kLargestExponent = 1024;
  static constexpr int kAlways = -0x7fffffff - 1;

  float peak[2] = {kLowest, kLowest};  // finite, so that a fully masked row yields no NaN
  float total[2] = {};                 // of this lane's weights
  int trigger[2] = {kAlways, kAlways};  // the bits of the lowest score that moves the peaks

  // Turn a block of scores into weights, in place.
  template <bool kFirst = false, int kCount, class Hook = int>
  __device__ __forceinline__ Decay absorb(float (&scores)[kCount], float scale, Hook hook = 0) {
    Decay decay;
    float offset[2] = {peak[0] * scale, peak[1] * scale};
    if (kFirst || (X & 1) || (!(X & 4) && __any_sync(kAllLanes, triggered(scores)))) {
      decay = move_peaks(scores, scale, offset);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if constexpr (!kSame<Hook, int>) if (i == kCount / 2) hook();
      const float x = fmaf(scores[i], scale, -offset[half_of(i)]);
      if constexpr (X & 2) scores[i] = x;
      else if (((X & 32) && i % 8 == 3) || ((X & 64) && i % 8 == 5)) scores[i] = poly_two(x);
      else scores[i] = power_of_two(x);
      if constexpr (kFirst || !(X & 8)) total[half_of(i)] += scores[i];
    }
    return decay;
  }

 private:
  // Against a positive bound, floats compare as their bits do, and Hopper has an instruction for
  // the largest of three integers.
  template <int kCount>
  __device__ __forceinline__ bool triggered(const float (&scores)[kCount]) const {
    int top[4];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      top[i % 4] = i < 4 ? __float_as_int(scores[i]) : max(top[i % 4], __float_as_int(scores[i]));
    }
    return max(top[0], top[1]) >= trigger[0] | max(top[2], top[3]) >= trigger[1];
  }

  template <int kCount>
  __device__ __forceinline__ Decay move_peaks(float (&scores)[kCount], float scale,
                                              float (&offset)[2]) {
    Decay decay{true};
    float top[4] = {peak[0], peak[0], peak[1], peak[1]};
#pragma unroll
    for (int i = 0; i < kCount; ++i) top[i % 4] = fmaxf(top[i % 4], scores[i]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float highest = max_of_lanes(fmaxf(top[2 * half], top[2 * half + 1]));
      decay.factor[half] = power_of_two((peak[half] - highest) * scale);
      total[half] *= decay.factor[half];
      peak[half] = highest;
      offset[half] = highest * scale;
      const float bound = highest + __fdividef(kHeadroom, scale);
      trigger[half] = bound > 0 ? __float_as_int(bound) : kAlways;
    }
    if (__any_sync(kAllLanes, fmaxf(fabsf(offset[0]), fabsf(offset[1])) > kLargestExponent)) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) scores[i] -= peak[half_of(i)];
      offset[0] = offset[1] = 0;
      trigger[0] = trigger[1] = kAlways;
    }
    return decay;
  }
};

}  // namespace rankpin::attention
