// The combine step of split-KV (flash-decoding): reduces the splits' results in a fixed order.
#pragma once

#include "attention/epilogue.cuh"

namespace rankpin::attention {

// `kLanesPerChunk` lanes of a warp share the splits of one chunk of a row, four columns wide.
template <class T, int kHeadDim, int kLanesPerChunk>
struct Combine : Kernel {
  using Params = Problem;
  static constexpr int kChunksPerRow = kHeadDim / 4;
  static constexpr int kChunksPerWarp = kWarpThreads / kLanesPerChunk;

  RANKPIN_DEVICE static void run(const Problem& problem) {
    const u32 warp = (blockIdx.x * kThreads + threadIdx.x) / kWarpThreads;
    const u32 index = warp * kChunksPerWarp + lane_index() % kChunksPerWarp;
    const u32 row = index / kChunksPerRow, chunk = index % kChunksPerRow;
    const int first_split = lane_index() / kChunksPerWarp;
    const u32 query = row % problem.queries, head = row / problem.queries % problem.heads;
    const u32 batch = row / problem.queries / problem.heads;
    const auto* partials = static_cast<Partial<kHeadDim>*>(problem.partials) + row * problem.splits;
    launch_dependents();
    wait_on_dependencies();
    if (batch >= problem.batch) return;

    float row_max = kLowest;
#pragma unroll 4
    for (int split = first_split; split < problem.splits; split += kLanesPerChunk) {
      row_max = fmaxf(row_max, partials[split].row_max);
    }
    row_max = lanes_max<kChunksPerWarp, kWarpThreads>(row_max);

    float row_sum = 0, acc[4] = {};
#pragma unroll 4
    for (int split = first_split; split < problem.splits; split += kLanesPerChunk) {
      const Partial<kHeadDim>& partial = partials[split];
      const float weight = exp2_approx((partial.row_max - row_max) * problem.scale);
      row_sum += weight * partial.row_sum;
#pragma unroll
      for (int i = 0; i < 4; ++i) acc[i] += weight * partial.acc[4 * chunk + i];
    }
    row_sum = lanes_sum<kChunksPerWarp, kWarpThreads>(row_sum);
#pragma unroll
    for (float& sum : acc) {
      sum = lanes_sum<kChunksPerWarp, kWarpThreads>(sum) * inverse_sum(row_sum);
    }

    if (first_split != 0) return;
    auto* out = reinterpret_cast<uint2*>(problem.out.row(batch, head, query));
    out[chunk] = {pack<T>(acc[0], acc[1]), pack<T>(acc[2], acc[3])};
    if (chunk == 0 && problem.lse) problem.lse[row] = log_sum_exp(row_max, row_sum, problem.scale);
  }
};

}  // namespace rankpin::attention
