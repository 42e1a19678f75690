// Joining the results of keys that were split among blocks, in a fixed order.
#pragma once

#include "attention/output.cuh"

namespace rankpin::attention {

// A block per row, and a warp per 16 of its columns. Each quad of lanes takes every eighth split.
template <class T, int kDim>
struct Merge : Kernel {
  using Params = Problem;
  static constexpr int kThreads = kDim / 16 * kWarpThreads;
  static constexpr int kQuads = kWarpThreads / 4;

  __device__ __forceinline__ static void run(const Problem& problem) {
    const u32 row = blockIdx.x;
    const int query = row % problem.queries, head = row / problem.queries % problem.heads;
    u8* out = problem.out.row(row / problem.queries / problem.heads, head, query);
    const auto* partials =
        reinterpret_cast<const Partial<kDim>*>(problem.partials) + i64(row) * problem.splits;
    const int piece = warp_index() * 4 + lane_index() % 4, quad = lane_index() / 4;
    let_next_kernel_start();
    wait_for_earlier_kernels();

    float peak = kLowest;
    for (int split = lane_index(); split < problem.splits; split += kWarpThreads) {
      peak = fmaxf(peak, partials[split].peak);
    }
    peak = max_of_lanes<1, kWarpThreads>(peak);

    float total = 0, sums[4] = {};
#pragma unroll 4
    for (int split = quad; split < problem.splits; split += kQuads) {
      const Partial<kDim>& partial = partials[split];
      const float weight = power_of_two((partial.peak - peak) * problem.scale);
      total += weight * partial.total;
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[i] += weight * partial.sums[4 * piece + i];
    }
    total = sum_of_lanes<4, kWarpThreads>(total);
#pragma unroll
    for (float& sum : sums) sum = sum_of_lanes<4, kWarpThreads>(sum) * normaliser(total);

    if (quad == 0) {
      reinterpret_cast<uint2*>(out)[piece] = {pack<T>(sums[0], sums[1]), pack<T>(sums[2], sums[3])};
    }
    if (threadIdx.x == 0 && problem.lse) problem.lse[row] = log_sum_exp(peak, total, problem.scale);
  }
};

}  // namespace rankpin::attention
