// One step's tile of A or B on the portable path: copied in by all threads, read as fragments.
// The layout in shared memory is the one that TMA makes on Hopper.
#pragma once

#include "kernel.cuh"
#include "shared_memory.cuh"
#include "sm80_copy.cuh"
#include "sm80_mma.cuh"

namespace rankpin::gemm {

// An operand in global memory: lines of contiguous elements, each starting on 16 bytes.
struct Lines {
  const u8* data;
  i64 batch_bytes, line_bytes;
  int count, length;
};

// 16 indices of M or N, by a quarter of a step along K.
template <class T>
struct Fragment {
  u32 registers[4];

  // Two 16 x 8 products: `a` by each half of `b`.
  __device__ __forceinline__ static void multiply(float* sums, Fragment a, Fragment b) {
    using Four = float[4];
    mma<T>(*reinterpret_cast<Four*>(sums), a.registers, b.registers[0], b.registers[1]);
    mma<T>(*reinterpret_cast<Four*>(sums + 4), a.registers, b.registers[2], b.registers[3]);
  }
};

template <>
struct Fragment<fp64> {
  double top, bottom;

  __device__ __forceinline__ static void multiply(double* sums, Fragment a, Fragment b) {
    using Four = double[4];
    mma(*reinterpret_cast<Four*>(sums), a.top, a.bottom, b.top);
    mma(*reinterpret_cast<Four*>(sums + 4), a.top, a.bottom, b.bottom);
  }
};

template <class T, Major kMajor, int kExtent, int kThreads>
struct Sm80Operand {
  static constexpr bool kKMajor = kMajor == Major::kK;
  static constexpr int kPerPiece = 16 / sizeof(T);
  static constexpr int kDepth = kRowBytes / sizeof(T);
  static constexpr int kLines = kKMajor ? kExtent : kDepth;
  static constexpr int kPiecesPerLine = (kKMajor ? kDepth : kExtent) / kPerPiece;
  static constexpr int kLinesPerPass = kThreads / kPiecesPerLine;
  static_assert(kPiecesPerLine % 8 == 0 && kLines % kLinesPerPass == 0);

  u8 bytes[kExtent * kRowBytes];

  // A thread's place in the operand, which moves along K a step at a time.
  class Reader {
   public:
    __device__ __forceinline__ Reader(const Lines& lines, int batch, int index, int step)
        : lines_(lines) {
      const int line = (kKMajor ? index : step * kDepth) + threadIdx.x / kPiecesPerLine;
      const int element = (kKMajor ? step * kDepth : index) + threadIdx.x % kPiecesPerLine * kPerPiece;
      from_ = lines.data + batch * lines.batch_bytes + line * lines.line_bytes + element * sizeof(T);
      lines_left_ = lines.count - line;
      elements_left_ = lines.length - element;
    }

    __device__ __forceinline__ void copy_step(Sm80Operand& to) {
      const int valid_bytes = max(0, min(elements_left_, kPerPiece)) * sizeof(T);
#pragma unroll
      for (int line = 0; line < kLines; line += kLinesPerPass) {
        const u32 offset = offset_of(line + threadIdx.x / kPiecesPerLine, threadIdx.x % kPiecesPerLine);
        copy_async(shared_address(to.bytes) + offset, from_ + line * lines_.line_bytes,
                   line < lines_left_ ? valid_bytes : 0);
      }
      from_ += kKMajor ? kRowBytes : kDepth * lines_.line_bytes;
      (kKMajor ? elements_left_ : lines_left_) -= kDepth;
    }

   private:
    const Lines& lines_;
    const u8* from_;
    int lines_left_, elements_left_;
  };

  // A wants its 8x8 blocks column by column, and B row by row.
  template <bool kIsA>
  __device__ __forceinline__ Fragment<T> fragment(int index, int slice) const {
    Fragment<T> fragment;
    const u32 lane = lane_index();
    if constexpr (kSame<T, fp64>) {
      // Any order of K will do if A and B agree. This one is free of bank conflicts in both layouts.
      const u32 k = (lane % 2 * 3 + lane / 2 % 2 * 12) ^ 2 * slice;
      fragment = {element(index + lane / 4, k), element(index + lane / 4 + 8, k)};
    } else {
      const u32 block_index = index + 8 * (kIsA ? lane / 8 % 2 : lane / 16);
      const u32 block_k = 16 * slice + 8 * (kIsA ? lane / 16 : lane / 8 % 2);
      const u32 offset = kKMajor ? offset_of(block_index + lane % 8, block_k / 8)
                                 : offset_of(block_k + lane % 8, block_index / 8);
      load_matrices<!kKMajor>(fragment.registers, shared_address(bytes) + offset);
    }
    return fragment;
  }

  __device__ __forceinline__ T element(u32 index, u32 k) const {
    const u32 line = kKMajor ? index : k, along = kKMajor ? k : index;
    const u32 offset = offset_of(line, along / kPerPiece) + along % kPerPiece * sizeof(T);
    return *reinterpret_cast<const T*>(bytes + offset);
  }

  __device__ __forceinline__ static u32 offset_of(u32 line, u32 piece) {
    return piece / 8 * kLines * kRowBytes + swizzled(line, piece % 8);
  }
};

}  // namespace rankpin::gemm
