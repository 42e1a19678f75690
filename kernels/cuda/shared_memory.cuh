// Swizzled shared-memory layouts, and ldmatrix and stmatrix.
#pragma once

#include "numbers.cuh"

namespace rankpin {

// Tiles use the 128-byte swizzle, whose atom is eight rows of 128 bytes. A wider tile is a sequence
// of panels, each 128 bytes wide. A chunk is 16 bytes of a row, the unit that the swizzle permutes.
constexpr int kRowBytes = 128;
constexpr int kSwizzleBytes = 8 * kRowBytes;

// Which index of a matrix operand is contiguous. The values are wgmma's transpose flags.
enum class Major { kK = 0, kMN = 1 };

// The block's dynamic shared memory. It is only aligned if the kernel has no static `__shared__`.
template <class Storage>
RANKPIN_DEVICE Storage& shared_storage() {
  extern __shared__ __align__(kSwizzleBytes) u8 dynamic_shared[];
  return *reinterpret_cast<Storage*>(dynamic_shared);
}

RANKPIN_DEVICE u32 shared_address(const void* pointer) {
  return u32(__cvta_generic_to_shared(pointer));
}

// The offset of a row's 16-byte `chunk`, as TMA lays out rows of 32, 64 or 128 bytes.
template <int kBytesPerRow = kRowBytes>
RANKPIN_DEVICE u32 swizzled(int row, int chunk) {
  constexpr int kChunks = kBytesPerRow / 16;
  return row * kBytesPerRow + (chunk ^ (row * kChunks / 8 % kChunks)) * 16;
}

// Four 8x8 matrices of 16-bit values. Lane i gives the address of row i % 8 of matrix i / 8.
template <bool kTranspose = false>
RANKPIN_DEVICE void ldmatrix(u32 (&to)[4], u32 row_address) {
  if constexpr (kTranspose) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row_address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row_address)
                 : "memory");
  }
}

// The reverse, from sm_90 on.
template <bool kTranspose = false>
RANKPIN_DEVICE void stmatrix(u32 row_address, const u32 (&from)[4]) {
  if constexpr (kTranspose) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
                 :
                 : "r"(row_address), "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
                 : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                 :
                 : "r"(row_address), "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
                 : "memory");
  }
}

RANKPIN_DEVICE double load_double(u32 address) {
  double value;
  asm volatile("ld.shared.f64 %0, [%1];" : "=d"(value) : "r"(address) : "memory");
  return value;
}

RANKPIN_DEVICE void store_pair(u32 address, u32 first, u32 second) {
  asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(address), "r"(first), "r"(second)
               : "memory");
}

}  // namespace rankpin
