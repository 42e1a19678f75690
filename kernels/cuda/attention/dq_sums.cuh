// The fused backward pass has no kernel for dQ. That for dK and dV also computes each of its tiles'
// terms of dQ, and adds them atomically to sums in fp32. One kernel here clears those beforehand,
// and another converts them. Both take the `Traits` and the problem of a kernel for dQ.
#pragma once

#include "attention/backward.cuh"

namespace rankpin::attention {

// The sums of 16 queries, in whole panels of 64 columns. Fragments are counted back from the last
// query, so `BackwardProblem::dq_sums` has room before each head's first.
template <class Traits>
using DqSums = StoredFragment<64 * HeadDim<Traits::kHeadDim>::kPanels>;

// Calls `visit(tile, first_row, sums)` for each 16 queries that are this warp's.
template <class Traits, class Visit>
RANKPIN_DEVICE void for_each_fragment(const BackwardProblem& problem, Visit visit) {
  static_assert(Traits::kBlockM == Kernel::kThreads / kWarpThreads * kFragmentRows);
  launch_dependents();
  wait_on_dependencies();
  typename Traits::template Scheduler<false> scheduler(problem.schedule);
  for (Job job; scheduler.next(job);) {
    const int row = job.row + warp_index() * kFragmentRows;
    if (row + kFragmentRows <= 0) continue;
    visit(BackwardTile{job.sequence, int(job.head)}, row,
          *problem.dq_sums.row<DqSums<Traits>>(job.sequence.row_batch, job.head, row));
  }
}

// It also leaves the statistics, as the kernel for dQ would.
template <class Traits>
struct ClearDqSums : Kernel {
  using Params = BackwardProblem;
  using Sums = DqSums<Traits>;

  RANKPIN_DEVICE static void run(const Params& problem) {
    for_each_fragment<Traits>(problem, [&](const BackwardTile& tile, int row, Sums& sums) {
      Traits::row_statistics(problem, tile, row);
      sums.write({});
    });
  }
};

template <class Traits>
struct ConvertDqSums : Kernel {
  using Params = BackwardProblem;
  using Sums = DqSums<Traits>;

  RANKPIN_DEVICE static void run(const Params& problem) {
    for_each_fragment<Traits>(problem, [&](const BackwardTile& tile, int row, Sums& sums) {
      float acc[Sums::kCount];
      sums.read(acc);
      Traits::store(problem, tile, row, kS, acc);
    });
  }
};

}  // namespace rankpin::attention
