// cp.async: asynchronous copies from global to shared memory.
#pragma once

#include "numbers.cuh"

namespace rankpin {

// Sixteen bytes. Reads only the first `valid_bytes`, and fills the rest with zeros.
RANKPIN_DEVICE void cp_async(u32 to, const void* from, int valid_bytes = 16) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(valid_bytes)
               : "memory");
}

// With a predicate, where an `if` would become a branch.
RANKPIN_DEVICE void cp_async_if(bool predicate, u32 to, const void* from) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %2, 0;"
      "  @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }" ::"r"(to),
      "l"(from), "r"(int(predicate))
      : "memory");
}

// Four bytes, or zeros unless `valid`.
RANKPIN_DEVICE void cp_async_word(u32 to, const void* from, bool valid) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from),
               "r"(valid ? 4 : 0)
               : "memory");
}

RANKPIN_DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Wait for all but this thread's newest `kPending` groups of copies.
template <int kPending>
RANKPIN_DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

}  // namespace rankpin
