// The attention kernels' parameters, and their tile scheduler.
#pragma once

#include "kernel.cuh"

namespace rankpin::attention {

// A (batch, heads, length, dim) tensor whose last axis is contiguous. Strides are in bytes.
struct Tensor {
  u8* data;
  i64 batch_stride, head_stride, token_stride;

  RANKPIN_DEVICE u8* row(int batch, int head, int token) const {
    return data + batch * batch_stride + head * head_stride + token * token_stride;
  }
};

// Mirrored in fused_attention/launching.py.
struct Problem {
  Tensor q, k, v, out;
  float* lse;      // (batch, heads, queries), or null
  void* partials;  // with splits, a `Partial` for each query, head and split
  int batch, heads, kv_heads, group, queries, keys;
  int causal_offset;  // query i sees the first i + causal_offset keys
  float scale;        // the magnitude of the user's, times log2(e)
  int splits, blocks_per_split;
  int packs;  // of `kPackGqa` heads, per GQA group
  int key_padding, row_padding, m_blocks;
  int paired_jobs, lpt_section, jobs;  // see `TileScheduler`

  RANKPIN_DEVICE int keys_seen_by(int query) const {
    return min(keys - query, causal_offset) + query;
  }

  // KV blocks are counted back from the last key, and M blocks from the last query, so that they
  // align with the causal diagonal. The first KV block is the short one. It overlaps the second and
  // not the tensor's edge, beyond which TMA is slow, and the mask hides the overlap.
  template <int kBlockN>
  RANKPIN_DEVICE int end_key(int block) const {
    return (block + 1) * kBlockN - key_padding;
  }
  template <int kBlockN>
  RANKPIN_DEVICE int first_key(int block) const {
    return max(end_key<kBlockN>(block) - kBlockN, 0);
  }
};

// One M block of queries, against some KV blocks of one head. With GQA, heads that share those keys
// can be packed into one tile: row r is then query r / kPackGqa of head `head` + r % kPackGqa.
struct WorkTile {
  int batch, kv_head, head, split;
  int row;  // the first, which may lie before the first query
  int first_block, end_block;
};

// A static persistent tile scheduler, with no state in memory.
//
// A head-split is all the M blocks of one pack of heads and one split. Under a causal mask their
// cost grows with the row, so the first `paired_jobs` jobs each join a long tile of one head-split
// to a short one of the next, and all cost the same. The other head-splits follow in sections,
// longest processing time (LPT) first. Assigning jobs in snake order gives the blocks equal shares,
// while the few heads in progress keep their keys in L2.
template <int kBlockM, int kBlockN, int kPackGqa>
class TileScheduler {
 public:
  RANKPIN_DEVICE explicit TileScheduler(const Problem& problem) : problem(problem) {}

  RANKPIN_DEVICE bool done() const { return job() >= problem.jobs; }

  RANKPIN_DEVICE void advance() { step += job() < problem.paired_jobs ? 1 : 2; }

  RANKPIN_DEVICE WorkTile tile() const {
    const u32 tiles = problem.m_blocks, lpt_section = problem.lpt_section, job = this->job();
    if (job < problem.paired_jobs) {
      const bool second = step % 2;
      return tile_at(job / tiles * 2 + second, second ? job % tiles : tiles - 1 - job % tiles);
    }
    const u32 single = job - problem.paired_jobs, level = single / lpt_section;
    const u32 head_split =
        problem.paired_jobs / tiles * 2 + level / tiles * lpt_section + single % lpt_section;
    return tile_at(head_split, tiles - 1 - level % tiles);
  }

 private:
  RANKPIN_DEVICE u32 job() const {
    const u32 wave = step / 2;
    return wave * gridDim.x + (wave % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
  }

  RANKPIN_DEVICE WorkTile tile_at(u32 head_split, int m_block) const {
    const auto next_digit = [&](u32 base) {
      const int digit = head_split % base;
      head_split /= base;
      return digit;
    };
    WorkTile tile;
    const int pack = next_digit(problem.packs);
    tile.split = next_digit(problem.splits);
    tile.kv_head = next_digit(problem.kv_heads);
    tile.batch = head_split;
    tile.head = tile.kv_head * problem.group + pack * kPackGqa;
    tile.row = m_block * kBlockM - problem.row_padding;
    tile.first_block = tile.split * problem.blocks_per_split;
    // A tile that sees no key still takes one block, all masked, and so needs no code of its own.
    const int seen =
        problem.keys_seen_by((tile.row + kBlockM - 1) / kPackGqa) + problem.key_padding;
    const int blocks = min(ceil_div(seen, kBlockN) - tile.first_block, problem.blocks_per_split);
    tile.end_block = tile.first_block + max(blocks, 1);
    return tile;
  }

  const Problem& problem;
  u32 step = 0;  // two to a wave: one for each tile of a pair
};

}  // namespace rankpin::attention
