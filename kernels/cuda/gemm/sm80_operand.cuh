// One k-tile of A or B on the portable path: copied in by all threads, read as fragments.
// The layout in shared memory is the one that TMA makes on Hopper.
#pragma once

#include "kernel.cuh"
#include "shared_memory.cuh"
#include "sm80_copy.cuh"
#include "sm80_mma.cuh"

namespace rankpin::gemm {

// An operand in global memory: lines of contiguous elements, each aligned to 16 bytes.
struct PitchLinearTensor {
  const u8* data;
  i64 batch_bytes, line_bytes;
  int count, length;
};

// 16 indices of M or N, by one k-block: a quarter of a k-tile.
template <class T>
struct Fragment {
  u32 registers[4];

  // Two 16 x 8 MMAs: `a` by each half of `b`.
  RANKPIN_DEVICE static void multiply(float* acc, Fragment a, Fragment b) {
    using Four = float[4];
    mma<T>(*reinterpret_cast<Four*>(acc), a.registers, b.registers[0], b.registers[1]);
    mma<T>(*reinterpret_cast<Four*>(acc + 4), a.registers, b.registers[2], b.registers[3]);
  }
};

template <>
struct Fragment<fp64> {
  double top, bottom;

  RANKPIN_DEVICE static void multiply(double* acc, Fragment a, Fragment b) {
    using Four = double[4];
    mma(*reinterpret_cast<Four*>(acc), a.top, a.bottom, b.top);
    mma(*reinterpret_cast<Four*>(acc + 4), a.top, a.bottom, b.bottom);
  }
};

template <class T, Major kMajor, int kExtent, int kThreads>
struct Sm80Operand {
  static constexpr bool kKMajor = kMajor == Major::kK;
  static constexpr int kChunkElements = 16 / sizeof(T);
  static constexpr int kTileK = kRowBytes / sizeof(T);
  static constexpr int kLines = kKMajor ? kExtent : kTileK;
  static constexpr int kChunksPerLine = (kKMajor ? kTileK : kExtent) / kChunkElements;
  static constexpr int kLinesPerPass = kThreads / kChunksPerLine;
  static_assert(kChunksPerLine % 8 == 0 && kLines % kLinesPerPass == 0);

  u8 bytes[kExtent * kRowBytes];

  // A thread's pointer into the operand, which advances one k-tile at a time.
  class TileIterator {
   public:
    RANKPIN_DEVICE TileIterator(const PitchLinearTensor& lines, int batch, int index, int k_tile)
        : line_bytes_(lines.line_bytes) {
      const u32 my_line = threadIdx.x / kChunksPerLine;
      const u32 my_element = threadIdx.x % kChunksPerLine * kChunkElements;
      const int line = (kKMajor ? index : k_tile * kTileK) + my_line;
      const int element = (kKMajor ? k_tile * kTileK : index) + my_element;
      from_ = lines.data + batch * lines.batch_bytes + line * line_bytes_ + element * sizeof(T);
      offset_ = offset_of(my_line, my_element);
      lines_left_ = lines.count - line;
      elements_left_ = lines.length - element;
    }

    // Fills with zeros what lies outside the operand. It stays a loop, since unrolled it would
    // become ten predicated instructions a copy in the iterations that skip it too.
    RANKPIN_DEVICE void copy_predicated(Sm80Operand& tile) const {
      const int valid_bytes = max(0, min(elements_left_, kChunkElements)) * sizeof(T);
      const u8* from = from_;
#pragma unroll 1
      for (int line = 0; line < kLines; line += kLinesPerPass, from += pass_bytes()) {
        cp_async(target(tile, line), from, line < lines_left_ ? valid_bytes : 0);
      }
    }

    RANKPIN_DEVICE void copy_if(bool inside, Sm80Operand& tile) const {
      const u8* from = from_;
      asm volatile("" : "+l"(from));  // or every chunk's address is kept in registers of its own
#pragma unroll
      for (int line = 0; line < kLines; line += kLinesPerPass, from += pass_bytes()) {
        cp_async_if(inside, target(tile, line), from);
      }
    }

    RANKPIN_DEVICE void advance() {
      from_ += kKMajor ? kRowBytes : kTileK * line_bytes_;
      (kKMajor ? elements_left_ : lines_left_) -= kTileK;
    }

   private:
    RANKPIN_DEVICE i64 pass_bytes() const { return kLinesPerPass * line_bytes_; }

    RANKPIN_DEVICE u32 target(const Sm80Operand& tile, int line) const {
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
  RANKPIN_DEVICE Fragment<T> fragment(u32 origin, int index, int k_block) const {
    Fragment<T> fragment;
    const u32 lane = lane_index();
    if constexpr (kSame<T, fp64>) {
      // Any order of K will do if A and B agree. This one has no bank conflict in either layout.
      const u32 mine = locate(origin + lane / 4, lane % 2 * 3 + lane / 2 % 2 * 12);
      fragment.top = load_double(address(mine, locate(index, 2 * k_block)));
      fragment.bottom = load_double(address(mine, locate(index + 8, 2 * k_block)));
    } else {
      const u32 across = lane / 8 % 2, down = lane / 16;
      const u32 block = locate(origin + 8 * (kIsA ? across : down), 8 * (kIsA ? down : across));
      const u32 row = address(block ^ offset_of(lane % 8, 0), locate(index, 16 * k_block));
      ldmatrix<!kKMajor>(fragment.registers, row);
    }
    return fragment;
  }

  RANKPIN_DEVICE static u32 locate(u32 index, u32 k) {
    return kKMajor ? offset_of(index, k) : offset_of(k, index);
  }

  RANKPIN_DEVICE static u32 offset_of(u32 line, u32 element) {
    const u32 chunk = element / kChunkElements;
    return chunk / 8 * kLines * kRowBytes + swizzled(line, chunk % 8) +
           element % kChunkElements * sizeof(T);
  }

  // Swizzled offsets combine by XOR. Beyond one swizzle atom that is an addition, which is free
  // when `constant` is one, so a thread needs a single register for all of its addresses.
  RANKPIN_DEVICE u32 address(u32 mine, u32 constant) const {
    const u32 in_atom = constant % kSwizzleBytes;
    return ((shared_address(bytes) + mine) ^ in_atom) + (constant - in_atom);
  }
};

}  // namespace rankpin::gemm
