// What the backward kernels share: their parameters, tiles, softmax gradient and epilogue.
//
// Each gradient is computed by the block that owns its rows, so results repeat bit for bit; only
// the fused pass (see dq_sums.cuh) differs. A kernel keeps rows of two tensors, A, and streams two
// others, B:
//
//                A[kS]  A[kDp]  B[kS]  B[kDp]
//   dQ           Q      dO      K      V        S  = A[kS] @ B[kS]^T      P  = exp(S - lse)
//   dK and dV    K      V       Q      dO       dP = A[kDp] @ B[kDp]^T    dS = P * (dP - delta)
//
// Then dQ or dK is dS @ B[kS], and dV is P @ B[kDp]. The kernel for dQ runs first, and leaves each
// query's delta = rowsum(dO * O) for the other.
#pragma once

#include "attention/fragment.cuh"
#include "attention/tile_scheduler.cuh"
#include "shared_memory.cuh"
#include "sm80_copy.cuh"

namespace rankpin::attention {

// The two operands of each side, by the GEMM that they enter.
constexpr int kS = 0, kDp = 1;

struct BackwardProblem {
  Tensor a[2], b[2];
  Tensor gradients[2];  // of `a`; with splits, a row is that of each split in fp32
  Tensor out, lse;
  Tensor statistics;  // a row is a query's lse * log2(e) and delta
  Tensor dq_sums;     // only if fused
  TileSchedule schedule;
  FastDivisor group;
  float scale;       // the user's, times log2(e)
  float factors[2];  // of the gradients: the user's scale, and 1
};

// One M block of A, against `steps` blocks of B. For dK and dV, those run over all heads of the GQA
// group, and from the last query back, so that concurrent tiles read the same blocks.
struct BackwardTile {
  Sequence sequence;
  int head, split, row;
  ColumnRange columns;
  int first_head, first_column, steps;
};

// A statistic of the queries that a lane's scores belong to: by row for dQ, else by column.
struct RowStatistic {
  PerRow rows;

  RANKPIN_DEVICE float of_score(int i) const { return rows[half_of(i)]; }
};

template <int kBlockN>
struct ColumnStatistic {
  float columns[kBlockN / 4];

  RANKPIN_DEVICE float of_score(int i) const { return columns[i / 4 * 2 + i % 2]; }
};

// By operand: the lse that goes with S, and the delta that goes with dP.
struct RowStatistics {
  RowStatistic of[2];

  RANKPIN_DEVICE RowStatistic read(int operand) const { return of[operand]; }
};

// The same for a block of queries, in shared memory. A lane's four of each 16 are adjacent.
template <int kBlockN>
struct ColumnStatistics {
  float4 of[2][kBlockN / 4];

  // By `kThreads` threads, with cp.async.
  template <int kThreads>
  RANKPIN_DEVICE void load(const Tensor& statistics, int batch, int head, int first, u32 thread) {
#pragma unroll 1
    for (u32 column = thread / 2; column < kBlockN; column += kThreads / 2) {
      const u32 operand = thread % 2;
      const u32 slot = column / 16 * 16 + column % 8 / 2 * 4 + column / 8 % 2 * 2 + column % 2;
      const int query = first + column;
      cp_async_word(shared_address(of[operand]) + slot * sizeof(float),
                    statistics.row<float>(batch, head, query) + operand, query >= 0);
    }
  }

  RANKPIN_DEVICE ColumnStatistic<kBlockN> read(int operand) const {
    ColumnStatistic<kBlockN> mine;
#pragma unroll
    for (int i = 0; i < kBlockN / 4; i += 4) {
      const float4 four = of[operand][i + lane_index() % 4];
      float* to = &mine.columns[i];
      to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
    }
    return mine;
  }
};

// Where the accumulators of dK and dV do not fit in one thread's registers, two warps share each
// fragment of rows. One computes S, P and dV, and hands P through this buffer to the other, which
// computes dP, dS and dK.
template <int kBlockN>
using ProbsExchange = StoredFragment<kBlockN>;

// `kTransposed` is for dK and dV.
template <class T, int kHeadDim_, bool kTransposed_, bool kVarlen_, int kBlockM_, int kBlockN_>
struct BackwardTraits {
  using Element = T;
  static constexpr int kHeadDim = kHeadDim_, kBlockM = kBlockM_, kBlockN = kBlockN_;
  static constexpr bool kTransposed = kTransposed_, kVarlen = kVarlen_;
  static_assert(kHeadDim % 8 == 0 && kBlockN % 16 == 0);

  using Scores = float[kBlockN / 2];
  using Packed = u32[kBlockN / 16][4];  // P or dS as an A operand, in k-blocks of 16 columns
  using Accumulator = float[HeadDim<kHeadDim>::kPadded / 2];

  template <bool kDynamic>
  using Scheduler = TileScheduler<kBlockM, kTransposed, kVarlen, kDynamic>;

  RANKPIN_DEVICE static BackwardTile tile_of(const BackwardProblem& problem, const Job& job) {
    const TileSchedule& schedule = problem.schedule;
    const ColumnRange columns = schedule.window.blocks<kBlockN>(job.sequence, job.row, kBlockM);
    const u32 blocks = u32(columns.end - columns.first) / kBlockN;
    const u32 all_steps = kTransposed ? blocks * problem.group : blocks;
    const u32 share = (all_steps + schedule.splits - 1) / schedule.splits;
    const u32 skipped = min(job.split * share, all_steps);
    BackwardTile tile{job.sequence, int(job.head), int(job.split), job.row, columns};
    tile.steps = min(share, all_steps - skipped);
    if constexpr (kTransposed) {
      tile.first_head = job.head * problem.group + skipped / max(blocks, 1u);
      tile.first_column = columns.end - (skipped % max(blocks, 1u) + 1) * kBlockN;
    } else {
      tile.first_head = job.head / problem.group;
      tile.first_column = columns.first + skipped * kBlockN;
    }
    return tile;
  }

  // Walks a tile's blocks of B.
  struct BlockIterator {
    int head, column;

    RANKPIN_DEVICE explicit BlockIterator(const BackwardTile& tile)
        : head(tile.first_head), column(tile.first_column) {}

    RANKPIN_DEVICE void advance(const BackwardTile& tile) {
      column += kTransposed ? -kBlockN : kBlockN;
      if (kTransposed && column < tile.columns.first) {
        column = tile.columns.end - kBlockN;
        ++head;
      }
    }
  };

  // For dQ: computes and publishes the statistics of the warp's rows from `first_row` on.
  RANKPIN_DEVICE static RowStatistics row_statistics(const BackwardProblem& problem,
                                                     const BackwardTile& tile, int first_row) {
    constexpr int kChunks = HeadDim<kHeadDim>::kChunks;
    constexpr float kLog2e = 1.4426950408889634f;
    const int batch = tile.sequence.row_batch;
    PerRow lse, delta{};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = max(first_row + row_of(half), 0);
      const uint4* out = problem.out.row<uint4>(batch, tile.head, query);
      const uint4* d_out = problem.a[kDp].row<uint4>(batch, tile.head, query);
      lse[half] = *problem.lse.row<float>(batch, tile.head, query) * kLog2e;
#pragma unroll
      for (int first = 0; first < kChunks; first += 4) {
        const int chunk = first + lane_index() % 4;
        if (chunk < kChunks) delta[half] += dot(out[chunk], d_out[chunk]);
      }
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = first_row + row_of(half);
      delta[half] = lanes_sum(delta[half]);
      if (query >= 0 && quad_column() == 0 && tile.split == 0) {
        *problem.statistics.row<float2>(batch, tile.head, query) = {lse[half], delta[half]};
      }
    }
    return {{{lse}, {delta}}};
  }

  // The columns that all of the warp's rows from `first_row` on can see.
  RANKPIN_DEVICE static ColumnRange unmasked(const BackwardProblem& problem,
                                             const Sequence& sequence, int first_row) {
    return {visible(problem, sequence, first_row + kFragmentRows - 1).first,
            visible(problem, sequence, first_row).end};
  }

  // Turns S into P, for the warp's rows from `first_row` on. Masking comes last, so it also clears
  // the infinities of a query whose lse is minus infinity.
  template <class Statistic>
  RANKPIN_DEVICE static void softmax(Scores& scores, const Statistic& lse,
                                     const BackwardProblem& problem, const Sequence& sequence,
                                     int first_row, int column, ColumnRange unmasked) {
#pragma unroll
    for (int i = 0; i < kBlockN / 2; ++i) {
      scores[i] = exp2_approx(fmaf(scores[i], problem.scale, -lse.of_score(i)));
    }
    if (column >= unmasked.first && column + kBlockN <= unmasked.end) return;
    apply_mask<true>(scores, 0, [&](int row) {
      const auto [first, end] = visible(problem, sequence, first_row + row);
      return ColumnRange{first - column, end - column};
    });
  }

  // Turns dP into dS, without the softmax scale, which the epilogue applies.
  template <class Statistic>
  RANKPIN_DEVICE static void softmax_gradient(Scores& dp, const Scores& probs,
                                              const Statistic& delta) {
#pragma unroll
    for (int i = 0; i < kBlockN / 2; ++i) dp[i] = probs[i] * (dp[i] - delta.of_score(i));
  }

  RANKPIN_DEVICE static void pack_operand(Packed& packed, const Scores& values) {
#pragma unroll
    for (int i = 0; i < kBlockN / 2; i += 2) {
      packed[i / 8][i / 2 % 4] = pack<T>(values[i], values[i + 1]);
    }
  }

  // Stores the gradient of `a[operand]`, for the warp's rows from `first_row` on.
  template <int kCount>
  RANKPIN_DEVICE static void store(const BackwardProblem& problem, const BackwardTile& tile,
                                   int first_row, int operand, const float (&acc)[kCount]) {
    const float factor = problem.factors[operand];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first_row + row_of(half);
      u8* to = problem.gradients[operand].row(tile.sequence.row_batch, tile.head, row);
      if (problem.schedule.splits == 1) {
        store_row<T, kHeadDim>(reinterpret_cast<uint4*>(to), row >= 0, acc, half, factor);
      } else {
        float* partial = reinterpret_cast<float*>(to) + tile.split * kHeadDim;
        store_partial_row<kHeadDim>(partial, row >= 0, acc, half, factor);
      }
    }
  }

 private:
  // A key before the first sees nothing: its P can be infinite, and a fused dQ sums over all keys.
  RANKPIN_DEVICE static ColumnRange visible(const BackwardProblem& problem,
                                            const Sequence& sequence, int row) {
    const Window& window = problem.schedule.window;
    const int end = kTransposed && row < 0 ? 0 : window.end_column(sequence, row);
    return {window.first_column(sequence, row), end};
  }

  RANKPIN_DEVICE static float dot(uint4 x, uint4 y) {
    const u32 xs[] = {x.x, x.y, x.z, x.w}, ys[] = {y.x, y.y, y.z, y.w};
    float sum = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float2 a = unpack<T>(xs[i]), b = unpack<T>(ys[i]);
      sum = fmaf(a.x, b.x, fmaf(a.y, b.y, sum));
    }
    return sum;
  }
};

// Adds the splits of a kernel's gradients in a fixed order. A thread takes four columns of a row.
template <class T, int kHeadDim>
struct ReduceSplits : Kernel {
  static constexpr int kThreadsPerRow = kHeadDim / 4;

  struct Params {
    Tensor partials[2], gradients[2];
    int count, batch, heads, rows, splits;
  };

  RANKPIN_DEVICE static void run(const Params& params) {
    const u32 which = blockIdx.x % params.count;
    const u32 index = blockIdx.x / params.count * kThreads + threadIdx.x;
    const u32 column = index % kThreadsPerRow, flat_row = index / kThreadsPerRow;
    const u32 row = flat_row % params.rows, head = flat_row / params.rows % params.heads;
    const u32 batch = flat_row / params.rows / params.heads;
    launch_dependents();
    wait_on_dependencies();
    if (batch >= params.batch) return;

    const float4* partials = params.partials[which].template row<float4>(batch, head, row) + column;
    float4 sum = {};
#pragma unroll 8
    for (int split = 0; split < params.splits; ++split) {
      const float4 part = partials[split * kThreadsPerRow];
      sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
    }
    uint2* to = params.gradients[which].template row<uint2>(batch, head, row);
    to[column] = {pack<T>(sum.x, sum.y), pack<T>(sum.z, sum.w)};
  }
};

}  // namespace rankpin::attention
