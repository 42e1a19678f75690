// The tile scheduler: which output tile, and which of its k-tiles, a cluster computes next.
#pragma once

#include "kernel.cuh"

namespace rankpin::gemm {

// `matrix` counts the output matrices: one per batch entry and split of K.
struct TileCoord {
  int matrix, row, column;
};

// A tile here is a whole cluster's, and a k-tile is 128 bytes of K.
struct TileSchedule {
  int tiles_m, tiles_n;  // in one matrix
  int group_size;        // tiles along M that are rasterised together along N...
  int raster_along_m;    // ...or, if this is set, tiles along N that go along M
  int splits;
  int k_tiles;              // per split
  int total_k_tiles;        // in all of K, so the last split may have fewer than `k_tiles`
  int data_parallel_tiles;  // these come first, one to a cluster
  int stream_k_tiles;       // the k-tiles of these are shared out evenly...
  int k_tiles_per_cluster;  // ...this many to a cluster, at most `k_tiles`

  // Grouped rasterisation keeps one wave's tiles in a compact block, whose operands fit in L2.
  // Groups alternate in direction, so each starts on the operands that the last one left there.
  RANKPIN_DEVICE TileCoord locate(u32 tile) const {
    const u32 grouped_tiles = raster_along_m ? tiles_n : tiles_m;
    const u32 swept_tiles = raster_along_m ? tiles_m : tiles_n;
    const u32 per_matrix = tiles_m * tiles_n, per_group = group_size * swept_tiles;
    const u32 in_matrix = tile % per_matrix, in_group = in_matrix % per_group;
    const u32 group = in_matrix / per_group, group_start = group * group_size;
    const u32 width = min(u32(group_size), grouped_tiles - group_start), swept = in_group / width;
    const int across = group_start + in_group % width;
    const int along = group % 2 ? swept_tiles - 1 - swept : swept;
    const int matrix = tile / per_matrix;
    return {matrix, raster_along_m ? along : across, raster_along_m ? across : along};
  }
};

struct WorkTile {
  int tile, first_k_tile, k_tiles;
};

// A persistent cluster's work: its data-parallel tiles, then its share of the stream-K tiles.
template <bool kStreamK>
class TileScheduler {
 public:
  RANKPIN_DEVICE TileScheduler(const TileSchedule& schedule, int cluster, int clusters)
      : schedule_(schedule), clusters_(clusters), tile_(cluster) {
    if constexpr (kStreamK) {
      begin_ = cluster * schedule.k_tiles_per_cluster;
      end_ = min(begin_ + schedule.k_tiles_per_cluster, schedule.stream_k_tiles * schedule.k_tiles);
    }
  }

  RANKPIN_DEVICE bool next(WorkTile& work) {
    if (tile_ < schedule_.data_parallel_tiles) {
      work = {tile_, 0, schedule_.k_tiles};
      if (!kStreamK && schedule_.splits > 1) {
        const int split = u32(tile_) / (schedule_.tiles_m * schedule_.tiles_n) % schedule_.splits;
        work.first_k_tile = split * schedule_.k_tiles;
        work.k_tiles = min(work.k_tiles, schedule_.total_k_tiles - work.first_k_tile);
      }
      tile_ += clusters_;
      return true;
    }
    if (!kStreamK || end_ <= begin_) return false;
    // Backwards, so that the partial tile that another cluster waits for is done first.
    const int stream_k_tile = u32(end_ - 1) / schedule_.k_tiles;
    const int start = max(begin_, stream_k_tile * schedule_.k_tiles);
    work = {schedule_.data_parallel_tiles + stream_k_tile,
            start - stream_k_tile * schedule_.k_tiles, end_ - start};
    end_ = start;
    return true;
  }

 private:
  const TileSchedule& schedule_;
  int clusters_, tile_, begin_ = 0, end_ = 0;
};

}  // namespace rankpin::gemm
