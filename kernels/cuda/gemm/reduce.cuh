// The split-K reduction, which adds the partial results in a fixed order.
#pragma once

#include "gemm/output.cuh"

namespace rankpin::gemm {

// With zero splits this is the whole GEMM for K = 0.
template <class Compute, class Out>
struct Reduce : Kernel {
  static constexpr int kThreads = 128;
  static constexpr int kWidth = 16 / sizeof(Compute);
  static constexpr int kLoadsInFlight = 16;

  struct alignas(16) Vector {
    Compute values[kWidth];
  };

  struct Params {
    const Vector* partials;  // batch x split x row x vector
    Output<Out> output;
    int batch, splits, row_vectors;
  };

  RANKPIN_DEVICE static void run(const Params& params) {
    const Output<Out>& output = params.output;
    const i64 index = i64(blockIdx.x) * kThreads + threadIdx.x;
    const i64 matrix_vectors = i64(output.rows) * params.row_vectors;
    const i64 in_matrix = index % matrix_vectors;
    const Coord at{int(index / matrix_vectors), int(in_matrix / params.row_vectors),
                   int(in_matrix % params.row_vectors) * kWidth};
    launch_dependents();
    wait_on_dependencies();
    if (at.matrix >= params.batch) return;

    const Vector sum =
        add_splits(params.partials + at.matrix * matrix_vectors * params.splits + in_matrix,
                   matrix_vectors, params.splits);
    const Compute factor = Compute(output.alpha) * output.row_scales.at(at.row, output.rows);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      Compute value =
          sum.values[i] * factor * output.column_scales.at(at.column + i, output.columns);
      if (output.beta != 0) value += Compute(output.beta) * output.source(at, i);
      if (output.in_bounds(at, i)) output.element(at, i) = narrow<Out>(value);
    }
  }

  RANKPIN_DEVICE static Vector add_splits(const Vector* first, i64 stride, int splits) {
    Vector sum = {};
#pragma unroll 1
    for (int split = 0; split < splits; split += kLoadsInFlight) {
      Vector parts[kLoadsInFlight] = {};
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        if (split + i < splits) parts[i] = first[(split + i) * stride];
      }
#pragma unroll
      for (int i = 0; i < kLoadsInFlight * kWidth; ++i) {
        sum.values[i % kWidth] += parts[i / kWidth].values[i % kWidth];
      }
    }
    return sum;
  }
};

}  // namespace rankpin::gemm
