// Accumulator fragments. A warp holds 16 rows, each spread over a quad of lanes; a lane's value i
// lies in its row `half_of(i)`, at `column_of(i)` + `quad_column()`.
#pragma once

#include "attention/problem.cuh"

namespace rankpin::attention {

constexpr int kFragmentRows = 16;

__device__ constexpr int half_of(int i) { return i / 2 % 2; }
__device__ constexpr int column_of(int i) { return i / 4 * 8 + i % 2; }
RANKPIN_DEVICE int quad_column() { return lane_index() % 4 * 2; }
RANKPIN_DEVICE int row_of(int half) { return lane_index() / 4 + 8 * half; }

// Keeps the compiler from hoisting all that follows from `value` out of a loop, into registers.
RANKPIN_DEVICE u32 opaque(u32 value) {
  asm volatile("" : "+r"(value));
  return value;
}

// A value for each of a lane's two rows.
struct PerRow {
  float values[2];

  RANKPIN_DEVICE float& operator[](int half) { return values[half]; }
  RANKPIN_DEVICE float operator[](int half) const { return values[half]; }
};

// A fragment in memory, in the order that a warp moves it fastest.
template <int kColumns>
struct StoredFragment {
  static constexpr int kCount = kColumns / 2;  // of each lane

  float4 values[kCount / 4][kWarpThreads];

  RANKPIN_DEVICE void write(const float (&acc)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      values[i / 4][lane_index()] = {acc[i], acc[i + 1], acc[i + 2], acc[i + 3]};
    }
  }

  RANKPIN_DEVICE void read(float (&acc)[kCount]) const {
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      const float4 four = values[i / 4][lane_index()];
      acc[i] = four.x, acc[i + 1] = four.y, acc[i + 2] = four.z, acc[i + 3] = four.w;
    }
  }

  // Atomically, in global memory, from sm_90 on. ptxas would serialise wgmma around a branch.
  RANKPIN_DEVICE void add_if(bool predicate, const float (&acc)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      asm volatile(
          "{ .reg .pred p; setp.ne.b32 p, %5, 0;"
          "  @p red.global.add.v4.f32 [%0], {%1, %2, %3, %4}; }"
          :
          : "l"(&values[i / 4][lane_index()]), "f"(acc[i]), "f"(acc[i + 1]), "f"(acc[i + 2]),
            "f"(acc[i + 3]), "r"(int(predicate))
          : "memory");
    }
  }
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

// Sets to `masked` the values that lie outside their row's columns, `visible(row)`. Rows and
// columns count from the fragment's first, and neither end of the range may fall as the row rises.
template <bool kChecksFirst, int kCount, class Visible>
RANKPIN_DEVICE void apply_mask(float (&values)[kCount], float masked, Visible visible) {
  const bool hides_left = kChecksFirst && visible(kFragmentRows - 1).first > 0;
  if (!hides_left && visible(0).end >= 2 * kCount) return;
  const ColumnRange ranges[] = {visible(row_of(0)), visible(row_of(1))};
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const auto [first, end] = ranges[half_of(i)];
    const bool before = kChecksFirst && column_of(i) < first - quad_column();
    if (before || column_of(i) >= end - quad_column()) values[i] = masked;
  }
}

// The lane whose `bit` is clear gives its `second` for the other lane's `first`.
RANKPIN_DEVICE void exchange(u32& first, u32& second, int bit) {
  const bool upper = lane_index() & bit;
  const u32 received = __shfl_xor_sync(kAllLanes, upper ? first : second, bit);
  first = upper ? received : first;
  second = upper ? second : received;
}

// One of a lane's two rows, times `factor`. A lane holds 4 bytes in every 16 of the row, and
// transposing within the quad makes 16-byte stores.
template <class T, int kHeadDim, int kCount>
RANKPIN_DEVICE void store_row(uint4* row, bool predicate, const float (&acc)[kCount], int half,
                              float factor) {
  constexpr int kChunks = HeadDim<kHeadDim>::kChunks;
#pragma unroll
  for (int first = 0; first < kChunks; first += 4) {
    u32 pairs[4] = {};
#pragma unroll
    for (int j = 0; j < min_of(4, kChunks - first); ++j) {
      const int i = 4 * (first + j) + 2 * half;
      pairs[j] = pack<T>(acc[i] * factor, acc[i + 1] * factor);
    }
    exchange(pairs[0], pairs[1], 1);
    exchange(pairs[2], pairs[3], 1);
    exchange(pairs[0], pairs[2], 2);
    exchange(pairs[1], pairs[3], 2);
    const int chunk = first + lane_index() % 4;
    if (predicate && chunk < kChunks) row[chunk] = {pairs[0], pairs[1], pairs[2], pairs[3]};
  }
}

// The same in fp32, for one split's partial result.
template <int kHeadDim, int kCount>
RANKPIN_DEVICE void store_partial_row(float* row, bool predicate, const float (&acc)[kCount],
                                      int half, float factor = 1) {
#pragma unroll
  for (int i = 2 * half; i < kHeadDim / 2; i += 4) {
    auto* to = reinterpret_cast<float2*>(row + column_of(i) + quad_column());
    if (predicate) *to = {acc[i] * factor, acc[i + 1] * factor};
  }
}

}  // namespace rankpin::attention
