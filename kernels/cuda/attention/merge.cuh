// Joining the results of keys that were split among blocks, in a fixed order.
#pragma once

#include "attention/output.cuh"

namespace rankpin::attention {

// `kWays` lanes of a warp share the splits of one piece of a row, which is four columns wide.
template <class T, int kDim, int kWays>
struct Merge : Kernel {
  using Params = Problem;
  static constexpr int kPiecesPerRow = kDim / 4;
  static constexpr int kPiecesPerWarp = kWarpThreads / kWays;

  __device__ __forceinline__ static void run(const Problem& problem) {
    const u32 warp = (blockIdx.x * kThreads + threadIdx.x) / kWarpThreads;
    const u32 index = warp * kPiecesPerWarp + lane_index() % kPiecesPerWarp;
    const u32 row = index / kPiecesPerRow, piece = index % kPiecesPerRow;
    const int way = lane_index() / kPiecesPerWarp;
    const u32 query = row % problem.queries, head = row / problem.queries % problem.heads;
    const u32 batch = row / problem.queries / problem.heads;
    const auto* partials = static_cast<Partial<kDim>*>(problem.partials) + row * problem.splits;
    let_next_kernel_start();
    wait_for_earlier_kernels();
    if (batch >= problem.batch) return;

    float peak = kLowest;
#pragma unroll 4
    for (int split = way; split < problem.splits; split += kWays) {
      peak = fmaxf(peak, partials[split].peak);
    }
    peak = max_of_lanes<kPiecesPerWarp, kWarpThreads>(peak);

    float total = 0, sums[4] = {};
#pragma unroll 4
    for (int split = way; split < problem.splits; split += kWays) {
      const Partial<kDim>& partial = partials[split];
      const float weight = power_of_two((partial.peak - peak) * problem.scale);
      total += weight * partial.total;
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[i] += weight * partial.sums[4 * piece + i];
    }
    total = sum_of_lanes<kPiecesPerWarp, kWarpThreads>(total);
#pragma unroll
    for (float& sum : sums) {
      sum = sum_of_lanes<kPiecesPerWarp, kWarpThreads>(sum) * normaliser(total);
    }

    if (way != 0) return;
    auto* out = reinterpret_cast<uint2*>(problem.out.row(batch, head, query));
    out[piece] = {pack<T>(sums[0], sums[1]), pack<T>(sums[2], sums[3])};
    if (piece == 0 && problem.lse) problem.lse[row] = log_sum_exp(peak, total, problem.scale);
  }
};

}  // namespace rankpin::attention
