// The warp-wide matrix products that every GPU from sm_80 on has. Each adds to a 16 x 8 tile,
// whose accumulator i lies at row lane / 4 + 8 * (i / 2), column 2 * (lane % 4) + i % 2.
#pragma once

#include "numbers.cuh"

namespace rankpin {

// 16 of K. The registers of A are the 8x8 blocks (top, bottom) of the first 8 of K, then of the
// second; those of B are the first and second 8 of K.
template <class T>
__device__ __forceinline__ void mma(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.%10.%10.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1), "C"(T::kPtx));
}

// 4 of K. A lane holds K index lane % 4 of row lane / 4 (`top`, `b`) and of that plus 8 (`bottom`).
__device__ __forceinline__ void mma(double (&d)[4], double top, double bottom, double b) {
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
