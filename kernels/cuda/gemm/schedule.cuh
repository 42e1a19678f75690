// Which tile, and which steps along K, a cluster works on next.
#pragma once

#include "kernel.cuh"

namespace rankpin::gemm {

// `layer` counts the matrices of the result: one per batch entry and split of K.
struct Tile {
  int layer, row, column;
};

// A unit is one cluster's tile of one layer, over `steps` steps of 128 bytes of K.
struct Schedule {
  int rows, columns;  // of units in a layer
  int band;           // rows walked together...
  int sideways;       // ...or, if this is set, columns
  int splits;
  int steps;
  int k_steps;         // in all of K, so the last split may have fewer than `steps`
  int whole_units;     // these come first, one to a cluster
  int streamed_units;  // the steps of these are dealt out evenly...
  int streamed_share;  // ...this many to a cluster, at most `steps`

  // Bands keep one wave's tiles in a compact block, whose operands L2 can hold. Walking them
  // back and forth finds the last tiles' operands still there at each turn.
  __device__ __forceinline__ Tile locate(u32 unit) const {
    const u32 breadth = sideways ? columns : rows, length = sideways ? rows : columns;
    const u32 per_layer = rows * columns, per_band = band * length;
    const u32 in_layer = unit % per_layer, in_band = in_layer % per_band;
    const u32 band_index = in_layer / per_band, edge = band_index * band;
    const u32 width = min(u32(band), breadth - edge), walked = in_band / width;
    const int across = edge + in_band % width;
    const int along = band_index % 2 ? length - 1 - walked : walked;
    return {int(unit / per_layer), sideways ? along : across, sideways ? across : along};
  }
};

struct Work {
  int unit, first_step, steps;
};

// A persistent cluster's walk: its whole units, then with stream-K its share of the rest.
template <bool kStreamK>
class Walk {
 public:
  __device__ __forceinline__ Walk(const Schedule& schedule, int cluster, int clusters)
      : schedule_(schedule), clusters_(clusters), unit_(cluster) {
    if constexpr (kStreamK) {
      begin_ = cluster * schedule.streamed_share;
      end_ = min(begin_ + schedule.streamed_share, schedule.streamed_units * schedule.steps);
    }
  }

  __device__ __forceinline__ bool next(Work& work) {
    if (unit_ < schedule_.whole_units) {
      work = {unit_, 0, schedule_.steps};
      if (!kStreamK && schedule_.splits > 1) {
        const int split = u32(unit_) / (schedule_.rows * schedule_.columns) % schedule_.splits;
        work.first_step = split * schedule_.steps;
        work.steps = min(work.steps, schedule_.k_steps - work.first_step);
      }
      unit_ += clusters_;
      return true;
    }
    if (!kStreamK || end_ <= begin_) return false;
    // From the far end, so that the piece that another cluster waits for is done first.
    const int streamed = u32(end_ - 1) / schedule_.steps;
    const int start = max(begin_, streamed * schedule_.steps);
    work = {schedule_.whole_units + streamed, start - streamed * schedule_.steps, end_ - start};
    end_ = start;
    return true;
  }

 private:
  const Schedule& schedule_;
  int clusters_, unit_, begin_ = 0, end_ = 0;
};

}  // namespace rankpin::gemm
