// Which M block of which head a persistent block computes next.
#pragma once

#include "attention/problem.cuh"

namespace rankpin::attention {

// A divisor whose reciprocal the host has worked out, for dividends below 2^31. The compiler would
// keep its own reciprocals in registers, all through the mainloop.
struct FastDivisor {
  u32 value, multiplier, shift;

  RANKPIN_DEVICE operator u32() const { return value; }

  RANKPIN_DEVICE friend u32 operator/(u32 dividend, const FastDivisor& divisor) {
    return (__umulhi(dividend, divisor.multiplier) + dividend) >> divisor.shift;
  }
  RANKPIN_DEVICE friend u32 operator%(u32 dividend, const FastDivisor& divisor) {
    return dividend - dividend / divisor * divisor.value;
  }
};

// What `PrepareVarlen` leaves for the scheduler: a slot for each M block of each sequence.
struct VarlenTable {
  struct alignas(16) Slot {
    Sequence sequence;
    u32 first_slot;  // of this sequence
  };

  u32 used_slots, claimed_jobs;
  Slot slots[1];
};

// A head-split is all the M blocks of one head (or pack of GQA heads) and one split of the columns.
struct TileSchedule {
  VarlenTable* varlen;
  int batch, rows, columns;  // if packed, a batch of 1 with all the tokens
  Window window;
  FastDivisor head_splits, splits, m_blocks;  // in one sequence
  FastDivisor lpt_section;                    // see `TileScheduler`
  u32 paired_jobs, jobs;
};

struct Job {
  Sequence sequence;
  u32 head, split;
  int row;  // the first, which may be negative
};

// For sequences of one length the schedule is static, with no state in memory. Under a causal mask
// a tile's cost grows with its row, or falls if `kTransposed`. So the first `paired_jobs` jobs each
// join a long tile of one head-split to a short one of the next, and all cost the same. The other
// head-splits follow in sections, longest processing time (LPT) first. Assigning jobs in snake
// order gives the blocks equal shares, while the few heads in progress keep their keys in L2.
//
// Packed sequences come longest first, each in such sections. Their costs are irregular, so with
// `kDynamic` blocks claim them from a counter, and only one thread of a block may call `next`.
template <int kRows, bool kTransposed, bool kVarlen, bool kDynamic = false>
class TileScheduler {
 public:
  RANKPIN_DEVICE explicit TileScheduler(const TileSchedule& schedule) : schedule_(schedule) {}

  RANKPIN_DEVICE bool next(Job& job) {
    if constexpr (kVarlen) {
      return next_varlen(job);
    } else {
      return next_dense(job);
    }
  }

 private:
  RANKPIN_DEVICE bool next_dense(Job& job) {
    const FastDivisor& m_blocks = schedule_.m_blocks;
    const u32 index = snake_index(), paired = schedule_.paired_jobs;
    if (index >= schedule_.jobs) return false;
    Position position;
    if (index < paired) {
      const u32 second = step_++ % 2, rank = index % m_blocks;
      position = {index / m_blocks * 2 + second, second ? m_blocks - 1 - rank : rank};
    } else {
      step_ += 2;
      position = in_sections(index - paired, m_blocks);
      position.head_split += paired / m_blocks * 2;
    }
    const int batch = position.head_split / schedule_.head_splits;
    position.head_split -= batch * schedule_.head_splits;
    job = job_at({batch, batch, schedule_.rows, schedule_.columns}, position, m_blocks);
    return true;
  }

  RANKPIN_DEVICE bool next_varlen(Job& job) {
    VarlenTable& table = *schedule_.varlen;
    const u32 index = kDynamic ? atomicAdd(&table.claimed_jobs, 1) : snake_index();
    step_ += 2;
    const FastDivisor& head_splits = schedule_.head_splits;
    if (index / head_splits >= table.used_slots) return false;
    const VarlenTable::Slot slot = table.slots[index / head_splits];
    const u32 m_blocks = ceil_div(slot.sequence.rows, kRows);
    const Position position = in_sections(index - slot.first_slot * head_splits, m_blocks);
    job = job_at(slot.sequence, position, m_blocks);
    return true;
  }

  struct Position {
    u32 head_split, rank;  // the M block of rank 0 is the longest under a causal mask
  };

  RANKPIN_DEVICE u32 snake_index() const {
    const u32 wave = step_ / 2;
    return wave * gridDim.x + (wave % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
  }

  template <class Divisor>
  RANKPIN_DEVICE Position in_sections(u32 index, const Divisor& m_blocks) const {
    const FastDivisor& section = schedule_.lpt_section;
    const u32 level = index / section;
    return {level / m_blocks * section + index % section, level % m_blocks};
  }

  RANKPIN_DEVICE Job job_at(Sequence sequence, Position position, u32 m_blocks) const {
    const int from_end = kTransposed ? m_blocks - position.rank : position.rank + 1;
    return {sequence, position.head_split / schedule_.splits,
            position.head_split % schedule_.splits, sequence.rows - from_end * kRows};
  }

  const TileSchedule& schedule_;
  u32 step_ = 0;  // two to a wave: one for each tile of a pair
};

}  // namespace rankpin::attention
