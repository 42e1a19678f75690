// The combine step of split-KV (flash-decoding): reduces the splits' results in a fixed order.
#pragma once

#include "attention/forward.cuh"

namespace rankpin::attention {

// `kLanesPerChunk` lanes of a warp share the splits of one chunk of a row, four columns wide.
template <class T, int kHeadDim, int kLanesPerChunk>
struct Combine : Kernel {
  using Params = ForwardProblem;
  static constexpr int kChunksPerRow = kHeadDim / 4;
  static constexpr int kChunksPerWarp = kWarpThreads / kLanesPerChunk;

  RANKPIN_DEVICE static void run(const ForwardProblem& problem) {
    const TileSchedule& schedule = problem.schedule;
    const u32 warp = (blockIdx.x * kThreads + threadIdx.x) / kWarpThreads;
    const u32 index = warp * kChunksPerWarp + lane_index() % kChunksPerWarp;
    const u32 row = index / kChunksPerRow, chunk = index % kChunksPerRow;
    const int first_split = lane_index() / kChunksPerWarp;
    const u32 query = row % schedule.rows, head = row / schedule.rows % problem.heads;
    const u32 batch = row / schedule.rows / problem.heads;
    const auto* partials = problem.partials.row<Partial<kHeadDim>>(batch, head, query);
    launch_dependents();
    wait_on_dependencies();
    // Lanes beyond the last row stay, since all must shuffle.
    const int splits = batch < schedule.batch ? schedule.splits.value : 0;

    float row_max = kLowest;
#pragma unroll 4
    for (int split = first_split; split < splits; split += kLanesPerChunk) {
      row_max = fmaxf(row_max, partials[split].row_max);
    }
    row_max = lanes_max<kChunksPerWarp, kWarpThreads>(row_max);

    float row_sum = 0, acc[4] = {};
#pragma unroll 4
    for (int split = first_split; split < splits; split += kLanesPerChunk) {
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

    if (first_split != 0 || splits == 0) return;
    auto* out = problem.out.row<uint2>(batch, head, query);
    out[chunk] = {pack<T>(acc[0], acc[1]), pack<T>(acc[2], acc[3])};
    if (chunk == 0 && problem.lse.data) {
      *problem.lse.row<float>(batch, head, query) = log_sum_exp(row_max, row_sum, problem.scale);
    }
  }
};

}  // namespace rankpin::attention
