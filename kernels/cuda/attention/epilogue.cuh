// The epilogue: normalises the output and stores it and the log-sum-exp, straight from registers.
#pragma once

#include "attention/softmax.cuh"

namespace rankpin::attention {

// One row's unnormalised result over one split of the keys.
template <int kHeadDim>
struct alignas(16) Partial {
  float acc[kHeadDim];
  float row_max, row_sum;
};

RANKPIN_DEVICE float log_sum_exp(float row_max, float row_sum, float scale) {
  constexpr float kLn2 = 0.6931471805599453f;
  return row_sum == 0 ? minus_infinity() : fmaf(row_max, scale, __log2f(row_sum)) * kLn2;
}

// A row that saw no key comes out as zeros.
RANKPIN_DEVICE float inverse_sum(float row_sum) {
  return row_sum == 0 ? 0 : __fdividef(1, row_sum);
}

// The lane whose `bit` is clear gives its `second` for the other lane's `first`.
RANKPIN_DEVICE void exchange(u32& first, u32& second, int bit) {
  const bool upper = lane_index() & bit;
  const u32 received = __shfl_xor_sync(kAllLanes, upper ? first : second, bit);
  first = upper ? received : first;
  second = upper ? second : received;
}

// A lane holds 4 bytes in every 16 of its row. Transposing within the quad makes 16-byte stores.
template <class T, int kCount>
RANKPIN_DEVICE void store_row(u8* row, bool predicate, const float (&acc)[kCount], int half,
                              float factor) {
#pragma unroll
  for (int chunk = 0; chunk < kCount / 16; ++chunk) {
    u32 pairs[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int i = 16 * chunk + 4 * j + 2 * half;
      pairs[j] = pack<T>(acc[i] * factor, acc[i + 1] * factor);
    }
    exchange(pairs[0], pairs[1], 1);
    exchange(pairs[2], pairs[3], 1);
    exchange(pairs[0], pairs[2], 2);
    exchange(pairs[1], pairs[3], 2);
    uint4* to = reinterpret_cast<uint4*>(row) + 4 * chunk + lane_index() % 4;
    if (predicate) *to = {pairs[0], pairs[1], pairs[2], pairs[3]};
  }
}

// The warp's 16 rows of `tile` from `first_row` on. Those that lie outside the problem are dropped.
template <int kPackGqa, bool kSplitKv, class T, int kBlockN, bool kNegativeScale, int kCount>
RANKPIN_DEVICE void store_rows(const Problem& problem, const WorkTile& tile, int first_row,
                               const float (&acc)[kCount],
                               const Softmax<T, kBlockN, kNegativeScale>& softmax) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const u32 row = first_row + row_of(half);
    const u32 query = row / kPackGqa, head = tile.head + row % kPackGqa;
    const bool predicate =
        query < problem.queries && (kPackGqa == 1 || head < (tile.kv_head + 1) * problem.group);
    const bool first_in_quad = predicate && quad_column() == 0;
    const i64 index = (i64(tile.batch) * problem.heads + head) * problem.queries + query;
    const float row_max = softmax.row_max[half], row_sum = lanes_sum(softmax.row_sum[half]);
    if constexpr (kSplitKv) {
      auto* partials = static_cast<Partial<2 * kCount>*>(problem.partials);
      auto& partial = partials[index * problem.splits + tile.split];
#pragma unroll
      for (int i = 2 * half; i < kCount; i += 4) {
        float* to = &partial.acc[column_of(i) + quad_column()];
        if (predicate) *reinterpret_cast<float2*>(to) = {acc[i], acc[i + 1]};
      }
      if (first_in_quad) partial.row_max = row_max, partial.row_sum = row_sum;
    } else {
      store_row<T>(problem.out.row(tile.batch, head, query), predicate, acc, half,
                   inverse_sum(row_sum));
      if (problem.lse) {
        const float lse = log_sum_exp(row_max, row_sum, problem.scale);
        if (first_in_quad) problem.lse[index] = lse;
      }
    }
  }
}

}  // namespace rankpin::attention
