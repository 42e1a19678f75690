// mma.sync, which every GPU from sm_80 on has. Each instruction adds to a 16 x 8 tile, whose
// accumulator i lies at row lane / 4 + 8 * (i / 2), column 2 * (lane % 4) + i % 2.
#pragma once

#include "numbers.cuh"

namespace rankpin {

// m16n8k16. The registers of A are the 8x8 blocks (top, bottom) of K = 0..7, then of K = 8..15;
// those of B are K = 0..7 and K = 8..15.
template <class T>
RANKPIN_DEVICE void mma(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.%10.%10.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1), "C"(T::kPtx));
}

// m16n8k4. A lane holds K = lane % 4 of row lane / 4 (`top`, `b`) and of that plus 8 (`bottom`).
RANKPIN_DEVICE void mma(double (&d)[4], double top, double bottom, double b) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64"
      " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
      : "d"(top), "d"(bottom), "d"(b));
#else
  asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%4}, {%6}, {%0, %1};"
      "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%2, %3}, {%5}, {%6}, {%2, %3};"
      : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
      : "d"(top), "d"(bottom), "d"(b));
#endif
}

}  // namespace rankpin
