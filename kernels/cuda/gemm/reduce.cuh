// The second half of split-K: add the splits' partial results in a fixed order.
#pragma once

#include "gemm/output.cuh"

namespace rankpin::gemm {

// With no splits this is the whole product of an empty K.
template <class Real, class Out>
struct Reduce : Kernel {
  static constexpr int kThreads = 128;
  static constexpr int kWidth = 16 / sizeof(Real);
  static constexpr int kLoadsInFlight = 16;

  struct alignas(16) Vector {
    Real values[kWidth];
  };

  struct Params {
    const Vector* partials;  // batch x split x row x vector
    Output<Out> output;
    int batch, splits, row_vectors;
  };

  __device__ __forceinline__ static void run(const Params& params) {
    const Output<Out>& output = params.output;
    const i64 index = i64(blockIdx.x) * kThreads + threadIdx.x;
    const i64 layer_vectors = i64(output.rows) * params.row_vectors;
    const i64 in_layer = index % layer_vectors;
    const Place at{int(index / layer_vectors), int(in_layer / params.row_vectors),
                   int(in_layer % params.row_vectors) * kWidth};
    let_next_kernel_start();
    wait_for_earlier_kernels();
    if (at.matrix >= params.batch) return;

    const Vector sum = add_splits(
        params.partials + at.matrix * layer_vectors * params.splits + in_layer, layer_vectors,
        params.splits);
    const Real factor = Real(output.alpha) * output.row_scales.at(at.row, output.rows);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      Real value = sum.values[i] * factor * output.column_scales.at(at.column + i, output.columns);
      if (output.beta != 0) value += Real(output.beta) * output.previous(at, i);
      if (output.holds(at, i)) output.element(at, i) = narrow<Out>(value);
    }
  }

  __device__ __forceinline__ static Vector add_splits(const Vector* first, i64 stride, int splits) {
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
