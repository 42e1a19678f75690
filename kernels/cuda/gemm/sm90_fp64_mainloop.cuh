// The consumers' mainloop in fp64, which wgmma lacks. Each warp runs mma.sync on the rows that
// wgmma would give it, so the producer and the epilogue serve as they are.
#pragma once

#include "gemm/fragment.cuh"
#include "gemm/sm90_mainloop.cuh"

namespace rankpin::gemm {

// 16 indices of M or N by a whole k-tile.
struct Fp64Fragment {
  Fragment<fp64> k_blocks[4];

  template <class Tile>
  RANKPIN_DEVICE void read(const Tile& tile, u32 origin, int index) {
#pragma unroll
    for (int k = 0; k < 4; ++k) k_blocks[k] = tile.template fragment<true>(origin, index, k);
  }
};

// m16n8k16, which moves the accumulator a quarter as often as m16n8k4 and so draws less power.
RANKPIN_DEVICE void mma_k16(double* d, const Fragment<fp64> (&a)[4], double b0, double b1,
                            double b2, double b3) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f64.f64.f64.f64 {%0, %1, %2, %3},"
      " {%4, %5, %6, %7, %8, %9, %10, %11}, {%12, %13, %14, %15}, {%0, %1, %2, %3};"
      : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
      : "d"(a[0].top), "d"(a[0].bottom), "d"(a[1].top), "d"(a[1].bottom), "d"(a[2].top),
        "d"(a[2].bottom), "d"(a[3].top), "d"(a[3].bottom), "d"(b0), "d"(b1), "d"(b2), "d"(b3));
}

// One warp can keep the tensor cores only half busy, so neither of a scheduler's two may pause.
// Hence the next k-tile's first fragments are read under this one's last instructions.
template <class SharedStorage, int kStages, int kMmasM, int kTileN>
class Mainloop<fp64, SharedStorage, kStages, kMmasM, kTileN> {
 public:
  using Accumulator = double[kMmasM][kTileN / 2];
  static constexpr bool kPromotes = false;
  static constexpr int kQueuedCycles = 0;

  RANKPIN_DEVICE Mainloop(SharedStorage& shared, int consumer, Tracer& trace)
      : shared_(shared),
        first_row_(64 * kMmasM * consumer + threadIdx.x / kWarpThreads % 4 * 16),
        trace_(trace) {}

  template <class Overlapped>
  RANKPIN_DEVICE void multiply(Accumulator& acc, int k_tiles, Overlapped overlapped) {
    __builtin_assume(k_tiles > 0);
    Fp64Fragment a[kMmasM], b, next_b;
    wait_for_stage();
    b.read(stage().b, 0, 0);
#pragma unroll
    for (int m = 0; m < kMmasM; ++m) a[m].read(stage().a, first_row_, 64 * m);
#pragma unroll
    for (int i = 0; i < kMmasM * kTileN / 2; ++i) acc[i / (kTileN / 2)][i % (kTileN / 2)] = 0;

    // An arrival can overtake the warp's own reads. So a stage is released only in the next
    // iteration, when instructions have consumed all that was read from it.
    int used = 0;
#pragma unroll 1
    for (int left = k_tiles; left > 0; --left) {
      if (left < k_tiles) shared_.pipeline.consumer_release(used);
#pragma unroll
      for (int n = 0; n < kTileN; n += 16, b = next_b) {
        const bool last = n + 16 == kTileN;
        if (last) {
          used = state_.stage;
          state_.advance();
          if (left > 1) wait_for_stage();  // after the last k-tile, what is read is not used
        }
        next_b.read(stage().b, 0, last ? 0 : n + 16);
#pragma unroll
        for (int m = 0; m < kMmasM; ++m) {
          const auto& [b0, b1, b2, b3] = b.k_blocks;
          mma_k16(&acc[m][n / 2], a[m].k_blocks, b0.top, b1.top, b2.top, b3.top);
          mma_k16(&acc[m][n / 2 + 4], a[m].k_blocks, b0.bottom, b1.bottom, b2.bottom, b3.bottom);
          if (last) a[m].read(stage().a, first_row_, 64 * m);
        }
      }
    }
    shared_.pipeline.consumer_release(used);
    overlapped(k_tiles - 1);
  }

 private:
  RANKPIN_DEVICE const auto& stage() const { return shared_.stages[state_.stage]; }

  RANKPIN_DEVICE void wait_for_stage() { shared_.pipeline.consumer_wait(state_, trace_); }

  SharedStorage& shared_;
  const u32 first_row_;
  Tracer& trace_;
  PipelineState<kStages> state_;
};

}  // namespace rankpin::gemm
