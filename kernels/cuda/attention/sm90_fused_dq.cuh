// The fifth GEMM of the fused backward pass: dS @ K, a tile's term of dQ for one block of queries.
//
// It sums over the keys of both consumers, so they exchange dS through shared memory. Each then
// computes 64 x 64 of the result, and adds that to the sums of dq_sums.cuh.
#pragma once

#include "attention/dq_sums.cuh"
#include "attention/sm90_tile.cuh"

namespace rankpin::attention {

template <class Traits>
class FusedDq {
  using T = Traits::Element;
  using KeyTile = Sm90Tile<T, Traits::kHeadDim, kConsumerRows>;
  using DsTile = Sm90Tile<T, Traits::kBlockN, Traits::kBlockM>;  // a row for each key
  using Term = StoredFragment<64>;  // one panel of a `DqSums`
  static_assert(sizeof(DqSums<Traits>) == KeyTile::Dim::kPanels * sizeof(Term));
  static constexpr int kWarps = 2 * kWarpsPerConsumer;
  static constexpr bool kHalvesQueries = KeyTile::Dim::kPanels == 1;  // or else the head dim
  static_assert(Traits::kBlockM == 128 && Traits::kBlockN * KeyTile::Dim::kPanels == 128);

 public:
  using Accumulator = float[Term::kCount];

  struct SharedStorage {
    DsTile ds[2];
    Pipeline<2> pipeline;  // guards `ds`, which the consumers both fill and read

    RANKPIN_DEVICE void init() { pipeline.init(kWarps, kWarps); }
  };

  RANKPIN_DEVICE FusedDq(SharedStorage& shared, int consumer, int warp)
      : shared_(shared), consumer_(consumer), warp_(consumer * kWarpsPerConsumer + warp) {}

  RANKPIN_DEVICE void publish(const Traits::Packed& ds) {
    shared_.pipeline.producer_wait(state_);
    shared_.ds[state_.stage].write(ds, warp_);
    fence_proxy_async();
    __syncwarp();
    shared_.pipeline.full[state_.stage].arrive_if(lane_index() == 0);
  }

  // For the block that was published last. `keys[i][kS]` are consumer i's.
  RANKPIN_DEVICE void issue(Accumulator& acc, const KeyTile (&keys)[2][2]) {
    shared_.pipeline.consumer_wait(state_);
    const auto first_stage = shared_.ds[0].mn_major(kHalvesQueries ? consumer_ : 0);
    const auto ds = first_stage.plus_bytes(state_.stage * sizeof(DsTile));
    const SmemDescriptor<Major::kMN> first_keys{opaque(keys[0][kS].mn_major(panel()).low)};
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < Traits::kBlockM / 16; ++k) {
      const auto b = first_keys.plus_bytes(k / 4 * sizeof(keys[0])).k_block(k % 4);
      Wgmma<T, 64>::issue(acc, ds.k_block(k), b, k > 0);
    }
    wgmma_commit();
  }

  // Once that GEMM is complete. The block begins at `query`.
  RANKPIN_DEVICE void add(Accumulator& acc, const Tensor& sums, int batch, int head, int query) {
    fence_operand(acc);
    shared_.pipeline.empty[state_.stage].arrive_if(lane_index() == 0);
    state_.advance();
    query += (kHalvesQueries ? warp_ : warp_ % kWarpsPerConsumer) * kFragmentRows;
    Term* to = sums.row<Term>(batch, head, query) + panel();
    to->add_if(query + kFragmentRows > 0, acc);
  }

 private:
  RANKPIN_DEVICE int panel() const { return kHalvesQueries ? 0 : consumer_; }

  SharedStorage& shared_;
  const int consumer_, warp_;
  PipelineState<2> state_;
};

// Stands in for it in the kernels that are not fused.
struct NoFusedDq {
  struct SharedStorage {};

  RANKPIN_DEVICE NoFusedDq(SharedStorage&, int, int) {}
};

}  // namespace rankpin::attention
