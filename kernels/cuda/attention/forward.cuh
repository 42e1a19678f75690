// What the forward kernels share: their parameters, tiles, mask and epilogue.
#pragma once

#include "attention/softmax.cuh"
#include "attention/tile_scheduler.cuh"

namespace rankpin::attention {

// One row's unnormalised result over one split of the keys.
template <int kHeadDim>
struct alignas(16) Partial {
  float acc[kHeadDim];
  float row_max, row_sum;
};

struct ForwardProblem {
  Tensor q, k, v, out;
  Tensor lse;       // optional
  Tensor partials;  // with split-KV, a row is a `Partial` for each split
  TileSchedule schedule;
  int heads, group;
  FastDivisor packs;  // of `kPackGqa` heads, per GQA group
  float scale;        // the magnitude of the user's, times log2(e)
};

// One M block of queries, against some KV blocks of one head. With GQA, heads that share those keys
// can be packed into one tile: row r is then query r / kPackGqa of head `head` + r % kPackGqa.
struct ForwardTile {
  Sequence sequence;
  int kv_head, head, split;
  int row;
  ColumnRange keys;
};

// `kLocal` is for a sliding window that has a left edge.
template <class T, int kHeadDim_, int kPackGqa_, bool kSplitKv, bool kNegativeScale, bool kLocal,
          bool kVarlen_, int kBlockM_, int kBlockN_>
struct ForwardTraits {
  using Element = T;
  using Softmax = attention::Softmax<T, kBlockN_, kNegativeScale>;
  static constexpr int kHeadDim = kHeadDim_, kPackGqa = kPackGqa_;
  static constexpr int kBlockM = kBlockM_, kBlockN = kBlockN_;
  static constexpr bool kVarlen = kVarlen_;
  static_assert(kHeadDim % 8 == 0 && kBlockM % kPackGqa == 0 && kBlockN % 16 == 0);

  template <bool kDynamic>
  using Scheduler = TileScheduler<kBlockM / kPackGqa, false, kVarlen, kDynamic>;

  RANKPIN_DEVICE static ForwardTile tile_of(const ForwardProblem& problem, const Job& job) {
    const TileSchedule& schedule = problem.schedule;
    ColumnRange keys = schedule.window.blocks<kBlockN>(job.sequence, job.row, kBlockM / kPackGqa);
    if constexpr (kSplitKv) {
      const u32 blocks = u32(keys.end - keys.first) / kBlockN;
      const int share = (blocks + schedule.splits - 1) / schedule.splits * kBlockN;
      keys.first += job.split * share;
      keys.end = min(keys.first + share, keys.end);
    }
    // A tile that sees no key still takes one block, all masked, and so needs no code of its own.
    if (keys.end <= keys.first) keys = {-kBlockN, 0};
    const int kv_head = job.head / problem.packs, pack = job.head % problem.packs;
    const int head = kv_head * problem.group + pack * kPackGqa;
    return {job.sequence, kv_head, head, int(job.split), job.row * kPackGqa, keys};
  }

  // Where the block at `key` is loaded from. The short block overlaps the next one rather than the
  // tensor's edge, beyond which TMA is slow, and the mask hides the overlap.
  RANKPIN_DEVICE static int load_origin(const Sequence& sequence, int key) {
    return max(key, kVarlen ? min(sequence.columns - kBlockN, 0) : 0);
  }

  // Masks the scores of the warp's rows from `first_row` on, in the block at `key`.
  RANKPIN_DEVICE static void mask(Softmax::Scores& scores, const ForwardProblem& problem,
                                  const Sequence& sequence, int first_row, int key) {
    const Window& window = problem.schedule.window;
    const int origin = load_origin(sequence, key);
    const float masked = with_sign<kNegativeScale>(minus_infinity());
    apply_mask<kLocal || kVarlen>(scores, masked, [&](int row) {
      const int query = (first_row + row) / kPackGqa;
      return ColumnRange{window.first_column(sequence, query) - origin,
                         min(window.end_column(sequence, query), key + kBlockN) - origin};
    });
  }

  // Stores the warp's rows from `first_row` on, straight from registers.
  template <int kCount>
  RANKPIN_DEVICE static void store(const ForwardProblem& problem, const ForwardTile& tile,
                                   int first_row, const float (&acc)[kCount],
                                   const Softmax& softmax) {
    const int batch = tile.sequence.row_batch;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first_row + row_of(half);
      const int query = u32(row) / kPackGqa, head = tile.head + u32(row) % kPackGqa;
      const bool exists = row >= 0 && (kPackGqa == 1 || head < (tile.kv_head + 1) * problem.group);
      const bool first_in_quad = exists && quad_column() == 0;
      const float row_max = softmax.row_max[half], row_sum = lanes_sum(softmax.row_sum[half]);
      if constexpr (kSplitKv) {
        auto& partial = problem.partials.row<Partial<kHeadDim>>(batch, head, query)[tile.split];
        store_partial_row<kHeadDim>(partial.acc, exists, acc, half);
        if (first_in_quad) partial.row_max = row_max, partial.row_sum = row_sum;
      } else {
        uint4* out = problem.out.row<uint4>(batch, head, query);
        store_row<T, kHeadDim>(out, exists, acc, half, inverse_sum(row_sum));
        if (problem.lse.data) {
          const float lse = log_sum_exp(row_max, row_sum, problem.scale);
          if (first_in_quad) *problem.lse.row<float>(batch, head, query) = lse;
        }
      }
    }
  }
};

}  // namespace rankpin::attention
