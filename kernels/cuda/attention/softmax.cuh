// The online softmax, on accumulator fragments.
#pragma once

#include "attention/fragment.cuh"

namespace rankpin::attention {

// With a negative scale, scores are negated.
template <bool kNegativeScale>
RANKPIN_DEVICE float with_sign(float score) {
  return kNegativeScale ? -score : score;
}

RANKPIN_DEVICE float log_sum_exp(float row_max, float row_sum, float scale) {
  constexpr float kLn2 = 0.6931471805599453f;
  return row_sum == 0 ? minus_infinity() : fmaf(row_max, scale, __log2f(row_sum)) * kLn2;
}

// A row that saw no key comes out as zeros.
RANKPIN_DEVICE float inverse_sum(float row_sum) {
  return row_sum == 0 ? 0 : __fdividef(1, row_sum);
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

  // Optional, before `next_block`. Once a block has been redone, others are likely to be. So from
  // then on the maxima are raised beforehand, which needs no `acc` and can overlap its GEMM.
  RANKPIN_DEVICE void look_ahead(const Scores& scores, float scale) {
    if (__builtin_expect(!looks_ahead, true)) return;
    const PerRow top = positive_lane_max(scores);
    const float growth = fmaxf(top[0] - row_max[0], top[1] - row_max[1]) * scale;
    if (!__any_sync(kAllLanes, growth > kLargestGrowth)) return;
    const PerRow old_max = row_max;
    row_max = {lanes_max(fmaxf(top[0], old_max[0])), lanes_max(fmaxf(top[1], old_max[1]))};
    correction = correction_from(old_max, scale);
    needs_correction = true;
    if (is_too_large({row_max[0] * scale, row_max[1] * scale})) limit = kNoHeadroom;
  }

  // `acc` must hold P @ V of all the earlier blocks.
  template <int kCount>
  RANKPIN_DEVICE void next_block(Probs& probs, Scores& scores, float scale, float (&acc)[kCount]) {
    if (__builtin_expect(needs_correction, false)) rescale(acc, correction);
    needs_correction = false;
    PerRow block_sum = exponentiate(probs, scores, scale, {row_max[0] * scale, row_max[1] * scale});
    if (__builtin_expect(__any_sync(kAllLanes, !(block_sum[0] + block_sum[1] <= limit)), false)) {
      const PerRow old_max = row_max, offset = update_max(scores, scale);
      rescale(acc, correction_from(old_max, scale));
      looks_ahead = limit != kNoHeadroom;  // or else every block is redone anyway
      block_sum = exponentiate(probs, scores, scale, offset);
    }
    row_sum = {row_sum[0] + block_sum[0], row_sum[1] + block_sum[1]};
  }

 private:
  // fp16 ends at 65504. bf16 has the range of fp32, which P shares with V in the accumulator.
  static constexpr float kHeadroom = kSame<T, bf16> ? 0x1p56f : 0x1p15f, kNoHeadroom = -1;
  // Of a row's maximum, in powers of two, for which `look_ahead` trusts the headroom.
  static constexpr float kLargestGrowth = kSame<T, bf16> ? 53 : 14;
  // Beyond this, the rounding of row_max * scale would show in P.
  static constexpr float kLargestOffset = 1024;

  float limit = kNoHeadroom;  // on the sum of a lane's P in one block
  bool looks_ahead = false, needs_correction = false;
  PerRow correction;  // that `look_ahead` leaves for `next_block`

  RANKPIN_DEVICE PerRow correction_from(PerRow old_max, float scale) const {
    return {exp2_approx((old_max[0] - row_max[0]) * scale),
            exp2_approx((old_max[1] - row_max[1]) * scale)};
  }

  template <int kCount>
  RANKPIN_DEVICE void rescale(float (&acc)[kCount], PerRow by) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) acc[i] *= by[half_of(i)];
    row_sum = {row_sum[0] * by[0], row_sum[1] * by[1]};
  }

  // Compared as integers, three at a time. Where all are negative it gives one of them, which is
  // safe: a maximum that is too small only gets the block redone.
  RANKPIN_DEVICE static PerRow positive_lane_max(const Scores& scores) {
    const auto bits = [&](int i) { return __float_as_int(with_sign<kNegativeScale>(scores[i])); };
    int top[2] = {max(bits(0), bits(1)), max(bits(2), bits(3))};
#pragma unroll
    for (int i = 4; i < kBlockN / 2; i += 2) {
      top[half_of(i)] = max(max(top[half_of(i)], bits(i)), bits(i + 1));
    }
    return {__int_as_float(top[0]), __int_as_float(top[1])};
  }

  RANKPIN_DEVICE static bool is_too_large(PerRow offset) {
    return __any_sync(kAllLanes, fmaxf(fabsf(offset[0]), fabsf(offset[1])) > kLargestOffset);
  }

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
    if (is_too_large(offset)) {
#pragma unroll
      for (int i = 0; i < kBlockN / 2; ++i) {
        scores[i] -= with_sign<kNegativeScale>(row_max[half_of(i)]);
      }
      offset = {0, 0};
      limit = kNoHeadroom;
    }
    return offset;
  }
};

}  // namespace rankpin::attention
