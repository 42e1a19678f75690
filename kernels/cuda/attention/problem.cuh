// What the attention kernels are asked to do, and how it is cut into tiles.
#pragma once

#include "kernel.cuh"

namespace rankpin::attention {

// A (batch, heads, length, dim) array whose last axis is contiguous. Strides are in bytes.
struct Array {
  u8* data;
  i64 batch_stride, head_stride, token_stride;

  __device__ __forceinline__ u8* row(int batch, int head, int token) const {
    return data + batch * batch_stride + head * head_stride + token * token_stride;
  }
};

// Mirrored in fused_attention/launching.py.
struct Problem {
  Array q, k, v, out;
  float* lse;      // (batch, heads, queries), or null
  void* partials;  // with splits, a `Partial` for each query, head and split
  int batch, heads, kv_heads, group, queries, keys;
  int reach;    // query i sees the first i + reach keys
  float scale;  // the magnitude of the user's, times log2(e)
  int splits, blocks_per_split;
  int packs;  // per group
  int spare_keys, spare_rows, row_tiles;
  int pairs, section, jobs;  // see `Schedule`

  __device__ __forceinline__ int keys_seen_by(int query) const {
    return min(keys - query, reach) + query;
  }

  // Blocks are counted back from the last key, and tiles from the last query, so that they meet
  // the causal diagonal squarely. The first block is the short one. It overlaps the second rather
  // than the array's edge, beyond which TMA is slow, and the mask hides what it has too many.
  template <int kKeys>
  __device__ __forceinline__ int end_key(int block) const {
    return (block + 1) * kKeys - spare_keys;
  }
  template <int kKeys>
  __device__ __forceinline__ int first_key(int block) const {
    return max(end_key<kKeys>(block) - kKeys, 0);
  }
};

// Some rows of queries, against some blocks of one head's keys. Heads that share those keys can
// be packed into one tile: row r is then query r / kPack of head `head` + r % kPack.
struct Tile {
  int batch, kv_head, head, split;
  int row;  // the first, which may lie before the first query
  int first_block, end_block;
};

// Deals tiles to persistent blocks, the same way every time and with no state in memory.
//
// A column is all the row tiles of one pack of heads and one split. Under a causal mask their
// cost grows with the row, so the first `pairs` jobs each join a long tile of one column to a short
// one of the next, and all cost the same. The other columns follow in sections, longest tiles
// first. Dealing these jobs back and forth gives the blocks equal shares, while the few columns
// in progress keep their keys in L2.
template <int kRows, int kKeys, int kPack>
class Schedule {
 public:
  __device__ __forceinline__ explicit Schedule(const Problem& problem) : problem(problem) {}

  __device__ __forceinline__ bool done() const { return job() >= problem.jobs; }

  __device__ __forceinline__ void advance() { step += job() < problem.pairs ? 1 : 2; }

  __device__ __forceinline__ Tile tile() const {
    const u32 tiles = problem.row_tiles, section = problem.section, job = this->job();
    if (job < problem.pairs) {
      const bool second = step % 2;
      return tile_at(job / tiles * 2 + second, second ? job % tiles : tiles - 1 - job % tiles);
    }
    const u32 single = job - problem.pairs, level = single / section;
    const u32 column = problem.pairs / tiles * 2 + level / tiles * section + single % section;
    return tile_at(column, tiles - 1 - level % tiles);
  }

 private:
  __device__ __forceinline__ u32 job() const {
    const u32 round = step / 2;
    return round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
  }

  __device__ __forceinline__ Tile tile_at(u32 column, int row_tile) const {
    const auto next_digit = [&](u32 base) {
      const int digit = column % base;
      column /= base;
      return digit;
    };
    Tile tile;
    const int pack = next_digit(problem.packs);
    tile.split = next_digit(problem.splits);
    tile.kv_head = next_digit(problem.kv_heads);
    tile.batch = column;
    tile.head = tile.kv_head * problem.group + pack * kPack;
    tile.row = row_tile * kRows - problem.spare_rows;
    tile.first_block = tile.split * problem.blocks_per_split;
    // A tile that sees no key still takes one block, all masked, and so needs no code of its own.
    const int seen = problem.keys_seen_by((tile.row + kRows - 1) / kPack) + problem.spare_keys;
    const int blocks = min(ceil_div(seen, kKeys) - tile.first_block, problem.blocks_per_split);
    tile.end_block = tile.first_block + max(blocks, 1);
    return tile;
  }

  const Problem& problem;
  u32 step = 0;  // two to a round: one for each tile of a pair
};

}  // namespace rankpin::attention
