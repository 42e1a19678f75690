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
        : line_bytes_(lines.line_bytes) {
      const u32 my_line = threadIdx.x / kPiecesPerLine;
      const u32 my_element = threadIdx.x % kPiecesPerLine * kPerPiece;
      const int line = (kKMajor ? index : step * kDepth) + my_line;
      const int element = (kKMajor ? step * kDepth : index) + my_element;
      from_ = lines.data + batch * lines.batch_bytes + line * line_bytes_ + element * sizeof(T);
      offset_ = offset_of(my_line, my_element);
      lines_left_ = lines.count - line;
      elements_left_ = lines.length - element;
    }

    // Fills with zeros what lies outside the operand. It stays a loop, since unrolled it would
    // become ten predicated instructions a copy in the steps that skip it too.
    __device__ __forceinline__ void copy_checked(Sm80Operand& tile) const {
      const int valid_bytes = max(0, min(elements_left_, kPerPiece)) * sizeof(T);
      const u8* from = from_;
#pragma unroll 1
      for (int line = 0; line < kLines; line += kLinesPerPass, from += pass_bytes()) {
        copy_async(target(tile, line), from, line < lines_left_ ? valid_bytes : 0);
      }
    }

    __device__ __forceinline__ void copy_if(bool inside, Sm80Operand& tile) const {
      const u8* from = from_;
      asm volatile("" : "+l"(from));  // or every piece's address is kept in registers of its own
#pragma unroll
      for (int line = 0; line < kLines; line += kLinesPerPass, from += pass_bytes()) {
        copy_async_if(inside, target(tile, line), from);
      }
    }

    __device__ __forceinline__ void advance() {
      from_ += kKMajor ? kRowBytes : kDepth * line_bytes_;
      (kKMajor ? elements_left_ : lines_left_) -= kDepth;
    }

   private:
    __device__ __forceinline__ i64 pass_bytes() const { return kLinesPerPass * line_bytes_; }

    __device__ __forceinline__ u32 target(const Sm80Operand& tile, int line) const {
      return tile.address(offset_, offset_of(line, 0));
    }

    const i64 line_bytes_;
    const u8* from_;
    u32 offset_;
    int lines_left_, elements_left_;
  };

  // The 16 indices from `origin + index` on. A wants its 8x8 blocks column by column, and B row
  // by row.
  template <bool kIsA>
  __device__ __forceinline__ Fragment<T> fragment(u32 origin, int index, int slice) const {
    Fragment<T> fragment;
    const u32 lane = lane_index();
    if constexpr (kSame<T, fp64>) {
      // Any order of K will do if A and B agree. This one has no bank conflict in either layout.
      const u32 mine = locate(origin + lane / 4, lane % 2 * 3 + lane / 2 % 2 * 12);
      fragment.top = load_double(address(mine, locate(index, 2 * slice)));
      fragment.bottom = load_double(address(mine, locate(index + 8, 2 * slice)));
    } else {
      const u32 across = lane / 8 % 2, down = lane / 16;
      const u32 block = locate(origin + 8 * (kIsA ? across : down), 8 * (kIsA ? down : across));
      const u32 row = address(block ^ offset_of(lane % 8, 0), locate(index, 16 * slice));
      load_matrices<!kKMajor>(fragment.registers, row);
    }
    return fragment;
  }

  __device__ __forceinline__ static u32 locate(u32 index, u32 k) {
    return kKMajor ? offset_of(index, k) : offset_of(k, index);
  }

  __device__ __forceinline__ static u32 offset_of(u32 line, u32 element) {
    const u32 piece = element / kPerPiece;
    return piece / 8 * kLines * kRowBytes + swizzled(line, piece % 8) +
           element % kPerPiece * sizeof(T);
  }

  // Swizzled offsets combine by XOR. Beyond one pattern that is an addition, which is free when
  // `constant` is one, so a thread needs a single register for all of its addresses.
  __device__ __forceinline__ u32 address(u32 mine, u32 constant) const {
    const u32 in_pattern = constant % kSwizzleBytes;
    return ((shared_address(bytes) + mine) ^ in_pattern) + (constant - in_pattern);
  }
};

}  // namespace rankpin::gemm
