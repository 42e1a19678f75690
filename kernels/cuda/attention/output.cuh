// Writing finished rows, straight from registers.
#pragma once

#include "attention/softmax.cuh"

namespace rankpin::attention {

// One row's result over one split of the keys.
template <int kDim>
struct alignas(16) Partial {
  float sums[kDim];
  float peak, total;
};

__device__ __forceinline__ float log_sum_exp(float peak, float total, float scale) {
  constexpr float kLn2 = 0.6931471805599453f;
  return total == 0 ? minus_infinity() : fmaf(peak, scale, __log2f(total)) * kLn2;
}

// A row that saw no key comes out as zeros.
__device__ __forceinline__ float normaliser(float total) {
  return total == 0 ? 0 : __fdividef(1, total);
}

// The lane whose `bit` is clear gives its `second` for the other lane's `first`.
__device__ __forceinline__ void trade(u32& first, u32& second, int bit) {
  const bool upper = lane_index() & bit;
  const u32 received = __shfl_xor_sync(kAllLanes, upper ? first : second, bit);
  first = upper ? received : first;
  second = upper ? second : received;
}

// A lane holds 4 bytes in every 16 of its row. Transposing within the quad makes whole 16s.
template <class T, int kCount>
__device__ __forceinline__ void store_row(u8* row, bool wanted, const float (&sums)[kCount],
                                          int half, float factor) {
#pragma unroll
  for (int chunk = 0; chunk < kCount / 16; ++chunk) {
    u32 pairs[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int i = 16 * chunk + 4 * j + 2 * half;
      pairs[j] = pack<T>(sums[i] * factor, sums[i + 1] * factor);
    }
    trade(pairs[0], pairs[1], 1);
    trade(pairs[2], pairs[3], 1);
    trade(pairs[0], pairs[2], 2);
    trade(pairs[1], pairs[3], 2);
    uint4* to = reinterpret_cast<uint4*>(row) + 4 * chunk + lane_index() % 4;
    if (wanted) *to = {pairs[0], pairs[1], pairs[2], pairs[3]};
  }
}

// The warp's 16 rows of `tile` from `first_row` on. Those that lie outside the problem are dropped.
template <int kPack, bool kSplit, class T, int kKeys, bool kNegated, int kCount>
__device__ __forceinline__ void store_rows(const Problem& problem, const Tile& tile, int first_row,
                                           const float (&sums)[kCount],
                                           const Softmax<T, kKeys, kNegated>& softmax) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const u32 row = first_row + row_of(half);
    const u32 query = row / kPack, head = tile.head + row % kPack;
    const bool wanted =
        query < problem.queries && (kPack == 1 || head < (tile.kv_head + 1) * problem.group);
    const bool leads = wanted && quad_column() == 0;
    const i64 index = (i64(tile.batch) * problem.heads + head) * problem.queries + query;
    const float peak = softmax.peak[half], total = sum_of_lanes(softmax.total[half]);
    if constexpr (kSplit) {
      auto* partials = static_cast<Partial<2 * kCount>*>(problem.partials);
      auto& partial = partials[index * problem.splits + tile.split];
#pragma unroll
      for (int i = 2 * half; i < kCount; i += 4) {
        float* to = &partial.sums[column_of(i) + quad_column()];
        if (wanted) *reinterpret_cast<float2*>(to) = {sums[i], sums[i + 1]};
      }
      if (leads) partial.peak = peak, partial.total = total;
    } else {
      store_row<T>(problem.out.row(tile.batch, head, query), wanted, sums, half, normaliser(total));
      if (problem.lse) {
        const float lse = log_sum_exp(peak, total, problem.scale);
        if (leads) problem.lse[index] = lse;
      }
    }
  }
}

}  // namespace rankpin::attention
