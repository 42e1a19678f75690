// Turns the cumulative offsets of packed sequences into the tile scheduler's table, on the device,
// so that the host never waits to read them.
#pragma once

#include "attention/tile_scheduler.cuh"
#include "shared_memory.cuh"

namespace rankpin::attention {

// One block, which orders the sequences by a counting sort on their columns, longest first. The
// order within a bucket varies from run to run, but no result depends on the order of tiles.
struct PrepareVarlen : Kernel {
  static constexpr int kThreads = 1024;
  static constexpr int kBuckets = 128;
  static constexpr int kSharedBytes = kBuckets * sizeof(u32);

  // Offsets are clamped, so that wrong ones cannot lead outside the tensors.
  struct Offsets {
    const int* values;
    int sequences, tokens;

    RANKPIN_DEVICE int at(int index) const {
      if (index < 0) return 0;
      return index > sequences ? tokens : max(0, min(values[index], tokens));
    }
  };

  struct Params {
    Offsets rows, columns;
    VarlenTable* table;
    u32 capacity;  // in slots
    int tile_rows;
  };

  RANKPIN_DEVICE static void run(const Params& params) {
    auto& buckets = shared_storage<u32[kBuckets]>();
    if (threadIdx.x < kBuckets) buckets[threadIdx.x] = 0;
    launch_dependents();
    wait_on_dependencies();
    __syncthreads();
    each_sequence(params,
                  [&](Sequence, int bucket, u32 slots) { atomicAdd(&buckets[bucket], slots); });
    __syncthreads();

    u32 before = 0;
    if (threadIdx.x < kBuckets) {
      for (int longer = threadIdx.x + 1; longer < kBuckets; ++longer) before += buckets[longer];
    }
    if (threadIdx.x == 0) {
      params.table->used_slots = min(before + buckets[0], params.capacity);
      params.table->claimed_jobs = 0;
    }
    __syncthreads();
    if (threadIdx.x < kBuckets) buckets[threadIdx.x] = before;
    __syncthreads();

    each_sequence(params, [&](Sequence sequence, int bucket, u32 slots) {
      const u32 first = atomicAdd(&buckets[bucket], slots);
      for (u32 slot = first; slot < min(first + slots, params.capacity); ++slot) {
        params.table->slots[slot] = {sequence, first};
      }
    });
  }

  // The tokens before the first offset and after the last count as sequences without columns, so
  // that their results are zeros.
  template <class Visit>
  RANKPIN_DEVICE static void each_sequence(const Params& params, Visit visit) {
    for (int i = int(threadIdx.x) - 1; i <= params.rows.sequences; i += kThreads) {
      const int row = params.rows.at(i), column = params.columns.at(i);
      const bool is_padding = i < 0 || i == params.rows.sequences;
      const int rows = max(params.rows.at(i + 1) - row, 0);
      const int columns = is_padding ? 0 : max(params.columns.at(i + 1) - column, 0);
      // Four buckets to a power of two: a float's exponent and two bits of its mantissa.
      const int bucket = (__float_as_uint(columns + 1) - __float_as_uint(1)) >> 21;
      visit(Sequence{row, column, rows, columns}, bucket, ceil_div(rows, params.tile_rows));
    }
  }
};

}  // namespace rankpin::attention
