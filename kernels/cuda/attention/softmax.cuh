// Online softmax on matrix fragments. A warp holds 16 rows, each spread over a quad of lanes; a
// lane's value i lies in its upper or lower row, `half_of(i)`, at `column_of(i)` + `quad_column()`.
#pragma once

#include "attention/problem.cuh"

namespace rankpin::attention {

constexpr int kFragmentRows = 16;

__device__ constexpr int half_of(int i) { return i / 2 % 2; }
__device__ constexpr int column_of(int i) { return i / 4 * 8 + i % 2; }
__device__ __forceinline__ int quad_column() { return lane_index() % 4 * 2; }
__device__ __forceinline__ int row_of(int half) { return lane_index() / 4 + 8 * half; }

// A number for each of a lane's two rows.
struct PerRow {
  float values[2];

  __device__ __forceinline__ float& operator[](int half) { return values[half]; }
  __device__ __forceinline__ float operator[](int half) const { return values[half]; }
};

constexpr float kLowest = -3.4028234e38f;
__device__ __forceinline__ float minus_infinity() { return __uint_as_float(0xff800000); }

__device__ __forceinline__ float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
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

// With a negative scale, scores count as their opposites.
template <bool kNegated>
__device__ __forceinline__ float with_sign(float score) {
  return kNegated ? -score : score;
}

// Hide those of a block's scores that the rows from `first_row` on may not see.
template <int kPack, bool kNegated, int kCount>
__device__ __forceinline__ void mask(float (&scores)[kCount], const Problem& problem,
                                     int first_row, int block) {
  constexpr int kKeys = 2 * kCount;
  const auto columns_seen_by = [&](int row) {
    const int end = min(problem.keys_seen_by(row / kPack), problem.end_key<kKeys>(block));
    return end - problem.first_key<kKeys>(block);
  };
  if (columns_seen_by(first_row) >= kKeys) return;
  const int seen[] = {columns_seen_by(first_row + row_of(0)) - quad_column(),
                      columns_seen_by(first_row + row_of(1)) - quad_column()};
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (column_of(i) >= seen[half_of(i)]) scores[i] = with_sign<kNegated>(minus_infinity());
  }
}

// A weight is 2^((score - peak) * scale), and any peak gives the same quotient in the end. So a
// block is first weighed against the old peaks, and again only if its weights came out too large.
// Most blocks then need no row maximum, no shuffle and no rescaling.
template <class T, int kKeys, bool kNegated>
class Softmax {
 public:
  using Scores = float[kKeys / 2];
  using Weights = u32[kKeys / 16][4];  // the second product's left operand, in slices of 16 keys

  PerRow peak{kLowest, kLowest};  // finite, so that a fully masked row yields no NaN
  PerRow total{};                 // of this lane's weights

  // A shortcut for the first block, which has no peaks to try and no sums to rescale.
  __device__ __forceinline__ void begin(Weights& weights, Scores& scores, float scale) {
    total = weigh(weights, scores, scale, move_peaks(scores, scale));
  }

  // `sums` must hold all the earlier blocks' weighted values.
  template <int kCount>
  __device__ __forceinline__ void add(Weights& weights, Scores& scores, float scale,
                                      float (&sums)[kCount]) {
    PerRow added = weigh(weights, scores, scale, {peak[0] * scale, peak[1] * scale});
    if (__builtin_expect(__any_sync(kAllLanes, !(added[0] + added[1] <= limit)), false)) {
      const PerRow before = peak, offset = move_peaks(scores, scale);
      const PerRow decay{power_of_two((before[0] - peak[0]) * scale),
                         power_of_two((before[1] - peak[1]) * scale)};
#pragma unroll
      for (int i = 0; i < kCount; ++i) sums[i] *= decay[half_of(i)];
      total = {total[0] * decay[0], total[1] * decay[1]};
      added = weigh(weights, scores, scale, offset);
    }
    total = {total[0] + added[0], total[1] + added[1]};
  }

 private:
  static constexpr float kHeadroom = 32768, kNoHeadroom = -1;  // fp16 ends at 65504
  // Beyond this, the rounding of peak * scale would show in the weights.
  static constexpr float kLargestOffset = 1024;

  float limit = kNoHeadroom;  // on the sum of a lane's weights in one block

  // Returns the sums of 2^(score * scale - offset).
  __device__ __forceinline__ static PerRow weigh(Weights& weights, const Scores& scores,
                                                 float scale, PerRow offset) {
    PerRow sum;
#pragma unroll
    for (int i = 0; i < kKeys / 2; i += 2) {
      const int half = half_of(i);
      const auto weight = [&](float score) {
        return power_of_two(fmaf(score, with_sign<kNegated>(scale), -offset[half]));
      };
      const float left = weight(scores[i]), right = weight(scores[i + 1]);
      weights[i / 8][i / 2 % 4] = pack<T>(left, right);
      sum[half] = i < 4 ? left + right : sum[half] + (left + right);
    }
    return sum;
  }

  // Returns the offset with which to weigh `scores`.
  __device__ __forceinline__ PerRow move_peaks(Scores& scores, float scale) {
    float top[4] = {peak[0], peak[0], peak[1], peak[1]};
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i) {
      top[i % 4] = fmaxf(top[i % 4], with_sign<kNegated>(scores[i]));
    }
    peak = {max_of_lanes(fmaxf(top[0], top[1])), max_of_lanes(fmaxf(top[2], top[3]))};

    PerRow offset{peak[0] * scale, peak[1] * scale};
    limit = kHeadroom;
    if (__any_sync(kAllLanes, fmaxf(fabsf(offset[0]), fabsf(offset[1])) > kLargestOffset)) {
#pragma unroll
      for (int i = 0; i < kKeys / 2; ++i) scores[i] -= with_sign<kNegated>(peak[half_of(i)]);
      offset = {0, 0};
      limit = kNoHeadroom;
    }
    return offset;
  }
};

}  // namespace rankpin::attention
