// wgmma, Hopper's asynchronous MMA: a warpgroup adds A (64 x 32 bytes) times B (N x 32 bytes)
// to 64 x N floats. Accumulator i of a thread lies at
//   row 16 * warp + lane / 4 + 8 * (i / 2 % 2), column 8 * (i / 4) + 2 * (lane % 4) + i % 2.
#pragma once

#include "shared_memory.cuh"
#include "sm90_wgmma_widths.cuh"

namespace rankpin {

// The matrix descriptor of a shared-memory operand with the 128-byte swizzle.
//   K-major:  a row per M or N index; the next k-block is 32 bytes on.
//   MN-major: a row per K index, in panels of 64 M or N indices; the next k-block is 16 rows on.
//             Only for 16-bit types.
template <Major kMajor>
struct SmemDescriptor {
  u32 low;  // the descriptor's other half never changes

  RANKPIN_DEVICE static SmemDescriptor at(u32 address, int panel_bytes = 16) {
    return {(address & 0x3ffff) >> 4 | u32(panel_bytes) >> 4 << 16};
  }

  RANKPIN_DEVICE SmemDescriptor plus_bytes(int bytes) const { return {low + (bytes >> 4)}; }

  RANKPIN_DEVICE SmemDescriptor k_block(int index) const {
    return plus_bytes(index * (kMajor == Major::kK ? 32 : 16 * kRowBytes));
  }

  RANKPIN_DEVICE u64 descriptor() const {
    constexpr u64 kSwizzle128 = 1ull << 62;
    return kSwizzle128 | u64(kSwizzleBytes >> 4) << 32 | low;
  }
};

// Before the first wgmma, and after other instructions have touched its registers.
RANKPIN_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

RANKPIN_DEVICE void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int kPending>
RANKPIN_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// The compiler does not know that wgmma is asynchronous. This stops it from moving a use of
// these registers across the neighbouring fence or wait.
template <int kCount>
RANKPIN_DEVICE void fence_operand(float (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(values[i])::"memory");
}

template <int kCount>
RANKPIN_DEVICE void fence_operand(u32 (&k_blocks)[kCount][4]) {
#pragma unroll
  for (int i = 0; i < 4 * kCount; ++i) asm volatile("" : "+r"(k_blocks[i / 4][i % 4])::"memory");
}

// `Wgmma<T, N>::issue(d, a, b, accumulate)`. With A in registers (16-bit types only), register j
// holds the pair that accumulators 2j and 2j + 1 of a 16-column slice would.
template <class T, int kWidth>
struct Wgmma;

#define RANKPIN_NAME(i) ", %" #i
#define RANKPIN_BIND(i) , "+f"(d[i])
#define RANKPIN_ISSUE(N, depth, type, accumulate, operands, ...)                             \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #accumulate ", 0;"                         \
               "wgmma.mma_async.sync.aligned.m64n" #N depth ".f32.%" #type ".%" #type        \
               " {%0" RANKPIN_ACCUMULATORS_##N(RANKPIN_NAME) "}, " operands "; }"            \
               : "+f"(d[0]) RANKPIN_ACCUMULATORS_##N(RANKPIN_BIND)                           \
               : "C"(T::kPtx), "r"(int(accumulates)), "l"(b.descriptor()), __VA_ARGS__)
#define RANKPIN_DEFINE_WGMMA(N, type, accumulate, B, x0, x1, x2, x3, x4)                     \
  template <class T>                                                                         \
  struct Wgmma<T, N> {                                                                       \
    template <Major kA, Major kB>                                                            \
    RANKPIN_DEVICE static void issue(float (&d)[N / 2], SmemDescriptor<kA> a,                \
                                     SmemDescriptor<kB> b, bool accumulates) {               \
      if constexpr (sizeof(T) == 2) {                                                        \
        RANKPIN_ISSUE(N, "k16", type, accumulate, "%" #x0 ", %" #B ", p, 1, 1, %" #x1 ", %" #x2, \
                      "l"(a.descriptor()), "n"(int(kA)), "n"(int(kB)));                      \
      } else {                                                                               \
        static_assert(kA == Major::kK && kB == Major::kK);                                   \
        RANKPIN_ISSUE(N, "k%" #x1, type, accumulate, "%" #x0 ", %" #B ", p, 1, 1",           \
                      "l"(a.descriptor()), "n"(int(32 / sizeof(T))));                        \
      }                                                                                      \
    }                                                                                        \
    template <Major kB>                                                                      \
    RANKPIN_DEVICE static void issue(float (&d)[N / 2], const u32 (&a)[4],                   \
                                     SmemDescriptor<kB> b, bool accumulates) {               \
      RANKPIN_ISSUE(N, "k16", type, accumulate,                                              \
                    "{%" #x0 ", %" #x1 ", %" #x2 ", %" #x3 "}, %" #B ", p, 1, 1, %" #x4,     \
                    "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "n"(int(kB)));               \
    }                                                                                        \
  };

RANKPIN_EACH_WIDTH(RANKPIN_DEFINE_WGMMA)

}  // namespace rankpin
