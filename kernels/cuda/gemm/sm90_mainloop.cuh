// A consumer warpgroup's mainloop: wgmma over the k-tiles of one output tile.
#pragma once

#include "sm90_pipeline.cuh"
#include "sm90_wgmma.cuh"
#include "trace.cuh"

namespace rankpin::gemm {

// `SharedStorage` has `stages`, each with operands `a` and `b`, and their `pipeline`.
template <class T, class SharedStorage, int kStages, int kMmasM, int kTileN>
class Mainloop {
 public:
  using Accumulator = float[kMmasM][kTileN / 2];

  // The tensor cores add fp8 products with only about 14 bits, so each k-tile is promoted to fp32.
  static constexpr bool kPromotes = kSame<T, fp8>;

  // A k-tile of 64 rows takes the tensor cores this long, and runs while the next is waited for.
  static constexpr int kQueuedCycles = 2 * kTileN;

  RANKPIN_DEVICE Mainloop(SharedStorage& shared, int consumer, Tracer& trace)
      : shared_(shared), consumer_(consumer), trace_(trace) {}

  // `overlapped` runs once per k-tile, while the tensor cores are busy.
  template <class Overlapped>
  RANKPIN_DEVICE void multiply(Accumulator& acc, int k_tiles, Overlapped overlapped) {
    __builtin_assume(k_tiles > 0);
    if constexpr (kPromotes) {
      multiply_and_promote(acc, k_tiles, overlapped);
    } else {
      multiply_in_place(acc, k_tiles, overlapped);
    }
  }

 private:
  template <class Overlapped>
  RANKPIN_DEVICE void multiply_in_place(Accumulator& acc, int k_tiles, Overlapped overlapped) {
    int in_flight = 0;
#pragma unroll 1
    for (int k_tile = 0; k_tile < k_tiles; ++k_tile, state_.advance()) {
      wait_for_stage();
      wgmma_fence();
#pragma unroll
      for (int m = 0; m < kMmasM; ++m) issue(acc[m], m, k_tile > 0);
      wgmma_commit();
      wgmma_wait<1>();
      if (k_tile > 0) shared_.pipeline.consumer_release(in_flight);
      in_flight = state_.stage;
      overlapped(k_tile);
    }
    wgmma_wait<0>();
#pragma unroll
    for (int m = 0; m < kMmasM; ++m) fence_operand(acc[m]);
    shared_.pipeline.consumer_release(in_flight);
  }

  // One consumer's promotion must hide under the other's wgmma. So everything else overlaps the
  // consumer's own wgmma, even releasing a stage and waiting for the next.
  template <class Overlapped>
  RANKPIN_DEVICE void multiply_and_promote(Accumulator& acc, int k_tiles, Overlapped overlapped) {
#pragma unroll
    for (int i = 0; i < kMmasM * kTileN / 2; ++i) acc[i / (kTileN / 2)][i % (kTileN / 2)] = 0;
    wait_for_stage();
    int used = 0;
#pragma unroll 1
    for (int k_tile = 0; k_tile < k_tiles; ++k_tile) {
#pragma unroll
      for (int m = 0; m < kMmasM; ++m) {
        float partial[kTileN / 2];
        wgmma_fence();
        issue(partial, m, false);
        wgmma_commit();
        if (m == 0) {
          if (k_tile > 0) shared_.pipeline.consumer_release(used);
          overlapped(k_tile);
        }
        if (m == kMmasM - 1) {
          used = state_.stage;
          state_.advance();
          if (k_tile + 1 < k_tiles) wait_for_stage();
        }
        wgmma_wait<0>();
        fence_operand(partial);
#pragma unroll
        for (int i = 0; i < kTileN / 2; ++i) acc[m][i] += partial[i];
        fence_operand(acc[m]);
      }
    }
    shared_.pipeline.consumer_release(used);
  }

  RANKPIN_DEVICE void wait_for_stage() { shared_.pipeline.consumer_wait(state_, trace_); }

  RANKPIN_DEVICE void issue(float (&acc)[kTileN / 2], int m, bool accumulate) {
    const auto a = shared_.stages[state_.stage].a.from(64 * (consumer_ * kMmasM + m));
    const auto b = shared_.stages[state_.stage].b.from(0);
#pragma unroll
    for (int k = 0; k < kRowBytes / 32; ++k) {
      Wgmma<T, kTileN>::issue(acc, a.k_block(k), b.k_block(k), accumulate || k > 0);
    }
  }

  SharedStorage& shared_;
  const int consumer_;
  Tracer& trace_;
  PipelineState<kStages> state_;
};

}  // namespace rankpin::gemm
