// Compares every copy of a product with the reference copy, bit for bit.
#pragma once

#include "kernel.cuh"

namespace rankpin::burn {

struct Mismatches {
  u64 words;   // how many differ
  u64 lowest;  // the first that does, counted from the start of all copies
  u64 bits;    // the union of the bits that differ
};

// Copy c holds the reference rotated by c * `rotation` vectors. The first of two launches leaves
// the complement behind and the second checks that, so each bit of memory must hold a 0 and a 1.
struct Verify : Kernel {
  struct alignas(16) Vector {
    u32 words[4];
  };

  struct Params {
    Vector* copies;
    const Vector* reference;
    Mismatches* found;
    u32 count;
    u32 vectors;  // in a copy: a power of two, with a thread for each
    u32 rotation;
    u32 complemented;
  };

  RANKPIN_DEVICE static void run(const Params& params) {
    const u32 index = blockIdx.x * kThreads + threadIdx.x;
    wait_on_dependencies();
    const Vector reference = params.reference[index];
    const Vector complement = invert(reference);
    const Vector expected = params.complemented ? complement : reference;
    Mismatches mine = {0, ~u64(0), 0};
    for (u32 copy = 0; copy < params.count; ++copy) {
      const u32 in_copy = (index - copy * params.rotation) & (params.vectors - 1);
      const u64 at = u64(copy) * params.vectors + in_copy;
      const Vector stored = params.copies[at];
      if (!params.complemented) params.copies[at] = complement;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (const u32 bits = stored.words[i] ^ expected.words[i]) {
          mine = {mine.words + 1, min(mine.lowest, 4 * at + i), mine.bits | bits};
        }
      }
    }
    if (mine.words) {
      atomicAdd(&params.found->words, mine.words);
      atomicMin(&params.found->lowest, mine.lowest);
      atomicOr(&params.found->bits, mine.bits);
    }
  }

  RANKPIN_DEVICE static Vector invert(const Vector& x) {
    return {~x.words[0], ~x.words[1], ~x.words[2], ~x.words[3]};
  }
};

}  // namespace rankpin::burn
