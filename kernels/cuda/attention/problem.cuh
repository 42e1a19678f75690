// Tensors, sequences and masks, as the forward and backward kernels share them. The structs that
// the host fills are mirrored in fused_attention/params.py.
#pragma once

#include "kernel.cuh"

namespace rankpin::attention {

// A (batch, heads, length, dim) tensor whose last axis is contiguous. Strides are in bytes.
struct Tensor {
  u8* data;
  i64 batch_stride, head_stride, token_stride;

  template <class Element = u8>
  RANKPIN_DEVICE Element* row(int batch, int head, int token) const {
    u8* address = data + batch * batch_stride + head * head_stride + token * token_stride;
    return reinterpret_cast<Element*>(address);
  }
};

// The sizes that a head dim, which is any multiple of 8, takes in registers and shared memory.
// Columns beyond it are loaded as zeros.
template <int kHeadDim>
struct HeadDim {
  static constexpr int kChunks = kHeadDim / 8;
  static constexpr int kKBlocks = ceil_div(kHeadDim, 16);
  static constexpr int kPadded = 16 * kKBlocks;
  static constexpr int kPanels = ceil_div(kHeadDim, 64);
};

// One sequence's matrix of scores. Its rows are queries and its columns keys, except in the kernel
// for dK and dV, which computes its transpose.
//
// Packed (varlen) tensors have a batch stride of one token, and a sequence's batch index is its
// first token. Blocks are counted back from its last row and column, so they align with the causal
// diagonal, and the short block begins at a negative token, which is loaded as zeros. No kernel
// therefore reads another sequence's tokens.
struct Sequence {
  int row_batch, column_batch, rows, columns;
};

struct ColumnRange {
  int first, end;
};

// Each row sees `left` columns before the diagonal and `right` after it. The diagonal ends in the
// last row and column. A causal mask has `right` = 0.
struct Window {
  int left, right;

  RANKPIN_DEVICE int first_column(const Sequence& sequence, int row) const {
    return max(row + (sequence.columns - sequence.rows - left), 0);
  }
  RANKPIN_DEVICE int end_column(const Sequence& sequence, int row) const {
    return min(row + (sequence.columns - sequence.rows + right + 1), sequence.columns);
  }

  // The whole blocks that hold all that `rows` rows from `row` on can see.
  template <int kBlockN>
  RANKPIN_DEVICE ColumnRange blocks(const Sequence& sequence, int row, int rows) const {
    const int first = first_column(sequence, max(row, 0));
    const int end = end_column(sequence, row + rows - 1), columns = sequence.columns;
    if (end <= first || row + rows <= 0) return {0, 0};
    return {columns - ceil_div(columns - first, kBlockN) * kBlockN,
            columns - (columns - end) / kBlockN * kBlockN};
  }
};

}  // namespace rankpin::attention
