// One k-tile of A or B on the portable path: copied in by all threads.
#pragma once

#include "gemm/fragment.cuh"
#include "sm80_copy.cuh"

namespace rankpin::gemm {

// An operand in global memory: lines of contiguous elements, each aligned to 16 bytes.
struct PitchLinearTensor {
  const u8* data;
  i64 batch_bytes, line_bytes;
  int count, length;
};

template <class T, Major kMajor, int kExtent, int kThreads>
struct Sm80Operand : SwizzledTile<T, kMajor, kExtent> {
  using Tile = SwizzledTile<T, kMajor, kExtent>;
  using Tile::kChunkElements, Tile::kKMajor, Tile::kLines, Tile::kTileK, Tile::offset_of;
  static constexpr int kChunksPerLine = (kKMajor ? kTileK : kExtent) / kChunkElements;
  static constexpr int kLinesPerPass = kThreads / kChunksPerLine;
  static_assert(kChunksPerLine % 8 == 0 && kLines % kLinesPerPass == 0);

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
};

}  // namespace rankpin::gemm
