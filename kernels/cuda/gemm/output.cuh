// From accumulators to the result: out = alpha * scales * product + beta * out.
#pragma once

#include "kernel.cuh"

namespace rankpin::gemm {

// Factors along one axis of the result: none if null, one for all if the stride is zero.
struct Scales {
  const float* values;
  i64 stride;

  __device__ __forceinline__ float at(int index, int extent) const {
    return values ? __ldca(values + min(index, extent - 1) * stride) : 1.0f;
  }
};

// A place in a stack of matrices.
struct Place {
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

  // Both kinds of matrix instruction leave a warp's 16-row strip in the same registers. Each
  // method below takes such a strip, and the place of its top left corner.

  template <bool kHasScales, class Real, int kCount>
  __device__ __forceinline__ void scale(Real (&strip)[kCount], Place corner) const {
    if constexpr (kHasScales) {
      if (row_scales.values || column_scales.values) {
        each_pair(strip, corner, [&](Place at, Real& left, Real& right) {
          const float of_row = row_scales.at(at.row, rows);
          left *= of_row * column_scales.at(at.column, columns);
          right *= of_row * column_scales.at(at.column + 1, columns);
        });
      }
    }
    // A wide result is always multiplied: storing the sums themselves can serialise wgmma.
    if (sizeof(T) > 2 || Real(alpha) != 1) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) strip[i] *= Real(alpha);
    }
  }

  // Apart from `store`, so that no load has to wait behind a store.
  template <class Real, int kCount>
  __device__ __forceinline__ void add_previous(Real (&strip)[kCount], Place corner) const {
    if (beta == 0) return;  // what is there may be NaN
    each_pair(strip, corner, [&](Place at, Real& left, Real& right) {
      left += Real(beta) * previous(at, 0);
      right += Real(beta) * previous(at, 1);
    });
  }

  template <class Real, int kCount>
  __device__ __forceinline__ void store(Real (&strip)[kCount], Place corner) const {
    if (pairs_aligned && corner.column + 2 * kCount <= columns) {
      each_pair(strip, corner, [&](Place at, Real left, Real right) {
        T* to = data + at.matrix * matrix_stride + at.row * row_stride + at.column;
        if (at.row < rows) *reinterpret_cast<Pair*>(to) = {narrow<T>(left), narrow<T>(right)};
      });
    } else {
      each_pair(strip, corner, [&](Place at, Real left, Real right) {
        if (holds(at, 0)) element(at, 0) = narrow<T>(left);
        if (holds(at, 1)) element(at, 1) = narrow<T>(right);
      });
    }
  }

  __device__ __forceinline__ bool holds(Place at, int right) const {
    return at.row < rows && at.column + right < columns;
  }

  __device__ __forceinline__ T& element(Place at, int right) const {
    return data[at.matrix * matrix_stride + at.row * row_stride +
                (at.column + right) * column_stride];
  }

  __device__ __forceinline__ auto previous(Place at, int right) const {
    return widen(holds(at, right) ? element(at, right) : T{});
  }

  template <class Real, int kCount, class Visit>
  __device__ __forceinline__ static void each_pair(Real (&strip)[kCount], Place corner,
                                                   Visit visit) {
    const int row = corner.row + lane_index() / 4;
    const int column = corner.column + lane_index() % 4 * 2;
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      visit(Place{corner.matrix, row + i / 2 % 2 * 8, column + i / 4 * 8}, strip[i], strip[i + 1]);
    }
  }
};

}  // namespace rankpin::gemm
