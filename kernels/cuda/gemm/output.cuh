// The epilogue's arithmetic: out = alpha * scales * accumulator + beta * out.
#pragma once

#include "kernel.cuh"

namespace rankpin::gemm {

// Factors along one axis of the result: none if null, one for all if the stride is zero.
struct Scales {
  const float* values;
  i64 stride;

  RANKPIN_DEVICE float at(int index, int extent) const {
    return values ? __ldca(values + min(index, extent - 1) * stride) : 1.0f;
  }
};

// An element of a batch of matrices.
struct Coord {
  int matrix, row, column;
};

// Strides are in elements.
template <class T>
struct Output {
  T* data;
  i64 matrix_stride, row_stride, column_stride;
  double alpha, beta;
  Scales row_scales, column_scales;
  int rows, columns;
  int pairs_aligned;  // an even column and the next can be moved as one

  struct alignas(2 * sizeof(T)) Pair {
    T left, right;
  };

  // mma.sync and wgmma share one accumulator layout. Each method below takes a warp's fragment of
  // 16 rows, and the coordinate of its first element.

  template <bool kHasScales, class Compute, int kCount>
  RANKPIN_DEVICE void scale(Compute (&fragment)[kCount], Coord origin) const {
    if constexpr (kHasScales) {
      if (row_scales.values || column_scales.values) {
        each_pair(fragment, origin, [&](Coord at, Compute& left, Compute& right) {
          const float of_row = row_scales.at(at.row, rows);
          left *= of_row * column_scales.at(at.column, columns);
          right *= of_row * column_scales.at(at.column + 1, columns);
        });
      }
    }
    // A wide result is always multiplied: storing the accumulator itself can serialise wgmma.
    if (sizeof(T) > 2 || Compute(alpha) != 1) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) fragment[i] *= Compute(alpha);
    }
  }

  // Apart from `store`, so that no load has to wait behind a store.
  template <class Compute, int kCount>
  RANKPIN_DEVICE void add_source(Compute (&fragment)[kCount], Coord origin) const {
    if (beta == 0) return;  // what is there may be NaN
    each_pair(fragment, origin, [&](Coord at, Compute& left, Compute& right) {
      left += Compute(beta) * source(at, 0);
      right += Compute(beta) * source(at, 1);
    });
  }

  template <class Compute, int kCount>
  RANKPIN_DEVICE void store(Compute (&fragment)[kCount], Coord origin) const {
    if (pairs_aligned && origin.column + 2 * kCount <= columns) {
      each_pair(fragment, origin, [&](Coord at, Compute left, Compute right) {
        T* to = data + at.matrix * matrix_stride + at.row * row_stride + at.column;
        if (at.row < rows) *reinterpret_cast<Pair*>(to) = {narrow<T>(left), narrow<T>(right)};
      });
    } else {
      each_pair(fragment, origin, [&](Coord at, Compute left, Compute right) {
        if (in_bounds(at, 0)) element(at, 0) = narrow<T>(left);
        if (in_bounds(at, 1)) element(at, 1) = narrow<T>(right);
      });
    }
  }

  RANKPIN_DEVICE bool in_bounds(Coord at, int right) const {
    return at.row < rows && at.column + right < columns;
  }

  RANKPIN_DEVICE T& element(Coord at, int right) const {
    return data[at.matrix * matrix_stride + at.row * row_stride +
                (at.column + right) * column_stride];
  }

  RANKPIN_DEVICE auto source(Coord at, int right) const {
    return widen(in_bounds(at, right) ? element(at, right) : T{});
  }

  template <class Compute, int kCount, class Visit>
  RANKPIN_DEVICE static void each_pair(Compute (&fragment)[kCount], Coord origin, Visit visit) {
    const int row = origin.row + lane_index() / 4;
    const int column = origin.column + lane_index() % 4 * 2;
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      visit(Coord{origin.matrix, row + i / 2 % 2 * 8, column + i / 4 * 8}, fragment[i],
            fragment[i + 1]);
    }
  }
};

}  // namespace rankpin::gemm
