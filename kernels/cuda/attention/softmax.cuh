// Online softmax on accumulator fragments. A warp holds 16 rows, each spread over a quad of lanes;
// a lane's value i lies in its row `half_of(i)`, at `column_of(i)` + `quad_column()`.
#pragma once

#include "attention/problem.cuh"

namespace rankpin::attention {

constexpr int kFragmentRows = 16;

__device__ constexpr int half_of(int i) { return i / 2 % 2; }
__device__ constexpr int column_of(int i) { return i / 4 * 8 + i % 2; }
RANKPIN_DEVICE int quad_column() { return lane_index() % 4 * 2; }
RANKPIN_DEVICE int row_of(int half) { return lane_index() / 4 + 8 * half; }

// A value for each of a lane's two rows.
struct PerRow {
  float values[2];

  RANKPIN_DEVICE float& operator[](int half) { return values[half]; }
  RANKPIN_DEVICE float operator[](int half) const { return values[half]; }
};

constexpr float kLowest = -3.4028234e38f;
RANKPIN_DEVICE float minus_infinity() { return __uint_as_float(0xff800000); }

RANKPIN_DEVICE float exp2_approx(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Combine `value` over lanes that differ only in the bits from `kFirst` up to `kEnd`.
template <int kFirst, int kEnd, class Combine>
RANKPIN_DEVICE float lanes_reduce(float value, Combine combine) {
#pragma unroll
  for (int bit = kFirst; bit < kEnd; bit *= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, bit));
  }
  return value;
}
template <int kFirst = 1, int kEnd = 4>
RANKPIN_DEVICE float lanes_max(float value) {
  return lanes_reduce<kFirst, kEnd>(value, [](float a, float b) { return fmaxf(a, b); });
}
template <int kFirst = 1, int kEnd = 4>
RANKPIN_DEVICE float lanes_sum(float value) {
  return lanes_reduce<kFirst, kEnd>(value, [](float a, float b) { return a + b; });
}

// With a negative scale, scores are negated.
template <bool kNegativeScale>
RANKPIN_DEVICE float with_sign(float score) {
  return kNegativeScale ? -score : score;
}

// Mask the scores of a KV block that the rows from `first_row` on may not attend to.
template <int kPackGqa, bool kNegativeScale, int kCount>
RANKPIN_DEVICE void mask(float (&scores)[kCount], const Problem& problem, int first_row,
                         int block) {
  constexpr int kBlockN = 2 * kCount;
  const auto columns_seen_by = [&](int row) {
    const int end = min(problem.keys_seen_by(row / kPackGqa), problem.end_key<kBlockN>(block));
    return end - problem.first_key<kBlockN>(block);
  };
  if (columns_seen_by(first_row) >= kBlockN) return;
  const int seen[] = {columns_seen_by(first_row + row_of(0)) - quad_column(),
                      columns_seen_by(first_row + row_of(1)) - quad_column()};
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (column_of(i) >= seen[half_of(i)]) scores[i] = with_sign<kNegativeScale>(minus_infinity());
  }
}

// P is 2^((score - row_max) * scale), and a stale row_max gives the same output in the end. So
// rescaling is conditional: a block is first exponentiated against the old maxima, and again only
// if P came out too large. Most blocks then need no row maximum, no shuffle and no rescaling.
template <class T, int kBlockN, bool kNegativeScale>
class Softmax {
 public:
  using Scores = float[kBlockN / 2];
  using Probs = u32[kBlockN / 16][4];  // the A operand of P @ V, in k-blocks of 16 keys

  PerRow row_max{kLowest, kLowest};  // finite, so that a fully masked row yields no NaN
  PerRow row_sum{};                  // over this lane's columns

  // The first block has no old maxima to try and no output to rescale.
  RANKPIN_DEVICE void first_block(Probs& probs, Scores& scores, float scale) {
    row_sum = exponentiate(probs, scores, scale, update_max(scores, scale));
  }

  // `acc` must hold P @ V of all the earlier blocks.
  template <int kCount>
  RANKPIN_DEVICE void next_block(Probs& probs, Scores& scores, float scale, float (&acc)[kCount]) {
    PerRow block_sum = exponentiate(probs, scores, scale, {row_max[0] * scale, row_max[1] * scale});
    if (__builtin_expect(__any_sync(kAllLanes, !(block_sum[0] + block_sum[1] <= limit)), false)) {
      const PerRow old_max = row_max, offset = update_max(scores, scale);
      const PerRow correction{exp2_approx((old_max[0] - row_max[0]) * scale),
                              exp2_approx((old_max[1] - row_max[1]) * scale)};
#pragma unroll
      for (int i = 0; i < kCount; ++i) acc[i] *= correction[half_of(i)];
      row_sum = {row_sum[0] * correction[0], row_sum[1] * correction[1]};
      block_sum = exponentiate(probs, scores, scale, offset);
    }
    row_sum = {row_sum[0] + block_sum[0], row_sum[1] + block_sum[1]};
  }

 private:
  static constexpr float kHeadroom = 32768, kNoHeadroom = -1;  // fp16 ends at 65504
  // Beyond this, the rounding of row_max * scale would show in P.
  static constexpr float kLargestOffset = 1024;

  float limit = kNoHeadroom;  // on the sum of a lane's P in one block

  // Returns the row sums of 2^(score * scale - offset).
  RANKPIN_DEVICE static PerRow exponentiate(Probs& probs, const Scores& scores, float scale,
                                            PerRow offset) {
    PerRow sum;
#pragma unroll
    for (int i = 0; i < kBlockN / 2; i += 2) {
      const int half = half_of(i);
      const auto prob = [&](float score) {
        return exp2_approx(fmaf(score, with_sign<kNegativeScale>(scale), -offset[half]));
      };
      const float left = prob(scores[i]), right = prob(scores[i + 1]);
      probs[i / 8][i / 2 % 4] = pack<T>(left, right);
      sum[half] = i < 4 ? left + right : sum[half] + (left + right);
    }
    return sum;
  }

  // Returns the offset with which to exponentiate `scores`.
  RANKPIN_DEVICE PerRow update_max(Scores& scores, float scale) {
    float top[4] = {row_max[0], row_max[0], row_max[1], row_max[1]};
#pragma unroll
    for (int i = 0; i < kBlockN / 2; ++i) {
      top[i % 4] = fmaxf(top[i % 4], with_sign<kNegativeScale>(scores[i]));
    }
    row_max = {lanes_max(fmaxf(top[0], top[1])), lanes_max(fmaxf(top[2], top[3]))};

    PerRow offset{row_max[0] * scale, row_max[1] * scale};
    limit = kHeadroom;
    if (__any_sync(kAllLanes, fmaxf(fabsf(offset[0]), fabsf(offset[1])) > kLargestOffset)) {
#pragma unroll
      for (int i = 0; i < kBlockN / 2; ++i)
        scores[i] -= with_sign<kNegativeScale>(row_max[half_of(i)]);
      offset = {0, 0};
      limit = kNoHeadroom;
    }
    return offset;
  }
};

}  // namespace rankpin::attention
