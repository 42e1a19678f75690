// The forward pass on Hopper: persistent and warp-specialised. One producer thread fills a pipeline
// of K and V blocks by TMA, and each consumer warpgroup computes 64 rows of a tile.
//
// Consumers ping-pong on the tensor cores. A step issues two GEMMs: Q @ K^T of one block, and P @ V
// of the block before. The softmax then overlaps both GEMMs of the other consumers. Steps run on
// across tiles without a gap: one tile's last P @ V shares a step with the next tile's first GEMM.
#pragma once

#include "attention/forward.cuh"
#include "attention/sm90_tile.cuh"
#include "trace.cuh"

namespace rankpin::attention {

template <class Traits, int kStages>
struct Sm90Forward : Kernel {
  using Dim = HeadDim<Traits::kHeadDim>;
  static constexpr int kBlockN = Traits::kBlockN;
  static constexpr int kConsumers = Traits::kBlockM / kConsumerRows;
  static_assert(Traits::kBlockM % kConsumerRows == 0 && kConsumerRows % Traits::kPackGqa == 0);

  // Where Q fits beside O, S, P and 40 other registers, which saves shared-memory bandwidth.
  static constexpr bool kQInRegisters =
      (Dim::kPadded + kBlockN) * 3 / 4 + 40 <= consumer_registers(kConsumers);

  using QTile = Sm90Tile<typename Traits::Element, Traits::kHeadDim, kConsumerRows>;
  using KvTile = Sm90Tile<typename Traits::Element, Traits::kHeadDim, kBlockN>;

  struct Params {
    TensorMap q;     // (dim, heads, queries, batch)
    TensorMap k, v;  // (dim, keys, heads, batch)
    ForwardProblem problem;
  };

  struct SharedStorage {
    QTile q[kConsumers];
    KvTile stages[kStages];  // in order of use: K0, K1, V0, K2, V1, ...
    Pipeline<kStages> kv_pipeline;
    Pipeline<1> q_pipelines[kConsumers];  // each guards a consumer's `q` and `tiles`
    ForwardTile tiles[kConsumers];        // one without keys means that the work is done
  };

  static constexpr int kThreads = (kConsumers + 1) * kWarpgroupThreads;
  static constexpr int kSharedBytes = sizeof(SharedStorage);

  RANKPIN_DEVICE static bool is_last(const ForwardTile& tile) {
    return tile.keys.first == tile.keys.end;
  }

  struct Producer {
    using Scheduler = Traits::template Scheduler<true>;

    const Params& params;
    SharedStorage& shared;
    const ForwardProblem& problem = params.problem;
    // Decode reads each key once, and goes faster if L2 is told so.
    const bool decodes = !Traits::kVarlen && problem.schedule.m_blocks * problem.packs == 1;
    const u64 policy = l2_policy(decodes ? Evict::kFirst : Evict::kNormal);
    PipelineState<kStages> kv_state;
    PipelineState<1> q_state;
    Tracer trace;

    RANKPIN_DEVICE void run() {
      if (decodes) prefetch_first_blocks();
      wait_on_dependencies();
      trace.start_producer();
      Scheduler scheduler(problem.schedule);
      TmaCoord v_coord;  // of the block whose K went last
      bool v_is_due = false;
      for (Job job; scheduler.next(job);) {
        const ForwardTile tile = Traits::tile_of(problem, job);
        if (!decodes) prefetch_q(tile);
#pragma unroll 1
        for (int key = tile.keys.first; key < tile.keys.end; key += kBlockN) {
          load_kv(params.k, kv_coord(tile, key));
          if (v_is_due) load_kv(params.v, v_coord);
          if (key == tile.keys.first) load_q(tile);
          v_coord = kv_coord(tile, key);
          v_is_due = true;
        }
      }
      if (v_is_due) load_kv(params.v, v_coord);
      trace.finish_producer();
      load_q(ForwardTile{});
    }

    RANKPIN_DEVICE static TmaCoord kv_coord(const ForwardTile& tile, int key) {
      return {0, Traits::load_origin(tile.sequence, key), tile.kv_head, tile.sequence.column_batch};
    }

    RANKPIN_DEVICE static TmaCoord q_coord(const ForwardTile& tile, int consumer) {
      const int query = (tile.row + consumer * kConsumerRows) / Traits::kPackGqa;
      return {0, tile.head, query, tile.sequence.row_batch};
    }

    RANKPIN_DEVICE void load_kv(const TensorMap& map, TmaCoord from) {
      Mbarrier& full = shared.kv_pipeline.producer_acquire(kv_state, sizeof(KvTile), trace);
      shared.stages[kv_state.stage].load(map, from, full, policy);
      kv_state.advance();
    }

    RANKPIN_DEVICE void load_q(const ForwardTile& tile) {
#pragma unroll 1
      for (int consumer = 0; consumer < kConsumers; ++consumer) {
        Pipeline<1>& pipeline = shared.q_pipelines[consumer];
        pipeline.producer_wait(q_state);
        shared.tiles[consumer] = tile;
        pipeline.full[0].arrive_and_expect_tx(is_last(tile) ? 0 : sizeof(QTile));
        if (is_last(tile)) continue;
        shared.q[consumer].load(params.q, q_coord(tile, consumer), pipeline.full[0],
                                l2_policy(Evict::kFirst));
      }
      q_state.advance();
    }

    // As many as the pipeline holds, while the previous kernel ends.
    RANKPIN_DEVICE void prefetch_first_blocks() {
      Job job;
      if (!Scheduler(problem.schedule).next(job)) return;
      const ForwardTile tile = Traits::tile_of(problem, job);
      const int end = min(tile.keys.end, tile.keys.first + kStages / 2 * kBlockN);
#pragma unroll 1
      for (int key = tile.keys.first; key < end; key += kBlockN) {
        KvTile::prefetch(params.k, kv_coord(tile, key));
        KvTile::prefetch(params.v, kv_coord(tile, key));
      }
    }

    RANKPIN_DEVICE void prefetch_q(const ForwardTile& tile) {
#pragma unroll 1
      for (int i = 0; i < kConsumers; ++i) QTile::prefetch(params.q, q_coord(tile, i));
    }
  };

  struct Consumer {
    using Softmax = Traits::Softmax;

    const ForwardProblem& problem;
    SharedStorage& shared;
    const int index, warp;
    PipelineState<kStages> kv_state;
    PipelineState<1> q_state;
    QTile::Fragments q;
    Softmax::Scores scores;
    Softmax::Probs probs;
    float acc[Dim::kPadded / 2];
    Tracer trace;

    RANKPIN_DEVICE void run() {
      ForwardTile tile = next_tile();
      if (Traits::kVarlen && is_last(tile)) return;  // the host only knows a bound on the tiles
      trace.start_consumer();
      if (index == kConsumers - 1) pingpong_signal();
      first_step(tile);
      Softmax softmax;
      softmax.first_block(probs, scores, problem.scale);
      while (true) {
        const int second_key = tile.keys.first + kBlockN;
#pragma unroll 1
        for (int key = second_key; key < tile.keys.end; key += kBlockN) {
          step(tile, key, key > second_key, [&] { softmax.look_ahead(scores, problem.scale); });
          softmax.next_block(probs, scores, problem.scale, acc);
        }
        const bool accumulate = tile.keys.end > second_key;
        const ForwardTile next = next_tile();
        if (is_last(next)) {
          last_step(accumulate);
          trace.begin(Activity::kStore);
          Traits::store(problem, tile, tile.row, acc, softmax);
          trace.finish_consumer();
          return;
        }
        step(next, next.keys.first, accumulate, [] {});
        Softmax next_softmax;
        next_softmax.first_block(probs, scores, problem.scale);
        trace.begin(Activity::kStore);
        Traits::store(problem, tile, tile.row, acc, softmax);
        __syncwarp();  // keeps the loop's counters in uniform registers
        tile = next;
        softmax = next_softmax;
      }
    }

    // Add P @ V of the previous block into `acc`, and get the `scores` of the block at `key`.
    // `under_pv` runs once the scores are there.
    template <class UnderPv>
    RANKPIN_DEVICE void step(const ForwardTile& tile, int key, bool accumulate, UnderPv under_pv) {
      trace.begin(Activity::kMultiply);
      const int k_stage = next_stage();
      pingpong_wait();
      issue_qk(k_stage);
      const int v_stage = next_stage();
      KvTile::gemm(acc, probs, shared.stages, v_stage, accumulate);
      pingpong_signal();
      wait_qk<1>(k_stage, tile, key);
      under_pv();
      wait_pv(v_stage);
      trace.begin(Activity::kSoftmax);
    }

    RANKPIN_DEVICE void first_step(const ForwardTile& tile) {
      trace.begin(Activity::kMultiply);
      const int stage = next_stage();
      pingpong_wait();
      issue_qk(stage);
      pingpong_signal();
      wait_qk<0>(stage, tile, tile.keys.first);
      trace.begin(Activity::kSoftmax);
    }

    RANKPIN_DEVICE void last_step(bool accumulate) {
      trace.begin(Activity::kMultiply);
      const int stage = next_stage();
      pingpong_wait();
      KvTile::gemm(acc, probs, shared.stages, stage, accumulate);
      pingpong_signal();
      wait_pv(stage);
    }

    // The next tile, with `row` at this warp's first.
    RANKPIN_DEVICE ForwardTile next_tile() {
      shared.q_pipelines[index].consumer_wait(q_state, trace);
      q_state.advance();
      ForwardTile tile = shared.tiles[index];
      Sequence& sequence = tile.sequence;
      sequence.rows = Traits::kVarlen ? uniform(sequence.rows) : problem.schedule.rows;
      sequence.columns = Traits::kVarlen ? uniform(sequence.columns) : problem.schedule.columns;
      tile.row = uniform(tile.row) + index * kConsumerRows + warp * kFragmentRows;
      tile.keys = {uniform(tile.keys.first), uniform(tile.keys.end)};
      if constexpr (kQInRegisters) shared.q[index].read(q, warp);
      return tile;
    }

    RANKPIN_DEVICE int next_stage() {
      shared.kv_pipeline.consumer_wait(kv_state, trace);
      const int stage = kv_state.stage;
      kv_state.advance();
      return stage;
    }

    RANKPIN_DEVICE void issue_qk(int stage) {
      if constexpr (kQInRegisters) {
        KvTile::gemm_transposed(scores, q, shared.stages, stage);
      } else {
        KvTile::gemm_transposed(scores, shared.q[index].k_major(), shared.stages, stage);
      }
    }

    template <int kPending>
    RANKPIN_DEVICE void wait_qk(int stage, const ForwardTile& tile, int key) {
      wgmma_wait<kPending>();
      fence_operand(scores);
      shared.kv_pipeline.consumer_release(stage);
      if (key == (kQInRegisters ? tile.keys.first : tile.keys.end - kBlockN)) {
        shared.q_pipelines[index].consumer_release(0);
      }
      Traits::mask(scores, problem, tile.sequence, tile.row, key);
    }

    RANKPIN_DEVICE void wait_pv(int stage) {
      wgmma_wait<0>();
      fence_operand(acc);
      shared.kv_pipeline.consumer_release(stage);
    }

    RANKPIN_DEVICE void pingpong_wait() {
      if constexpr (kConsumers > 1) named_barrier_sync(1 + index, 2 * kWarpgroupThreads);
    }
    RANKPIN_DEVICE void pingpong_signal() {
      const int next = index + 1 == kConsumers ? 0 : index + 1;
      if constexpr (kConsumers > 1) named_barrier_arrive(1 + next, 2 * kWarpgroupThreads);
    }
  };

  RANKPIN_DEVICE static void run(const Params& params) {
    SharedStorage& shared = shared_storage<SharedStorage>();
    const int warp = warp_index(), warpgroup = warp / kWarpsPerConsumer;
    if (threadIdx.x == 0) {
      params.q.prefetch();
      params.k.prefetch();
      params.v.prefetch();
      shared.kv_pipeline.init(kConsumers * kWarpsPerConsumer);
      for (Pipeline<1>& pipeline : shared.q_pipelines) pipeline.init(kWarpsPerConsumer);
    }
    sync_barrier_init();
    launch_dependents();

    // Consumers touch global memory only after the producer, which waits on dependencies.
    if (warpgroup == 0) {
      if constexpr (kConsumers > 1) warpgroup_reg_dealloc<producer_registers(kConsumers)>();
      if (warp == 0 && elect_one()) Producer{params, shared}.run();
    } else {
      if constexpr (kConsumers > 1) warpgroup_reg_alloc<consumer_registers(kConsumers)>();
      Consumer{params.problem, shared, warpgroup - 1, warp % kWarpsPerConsumer}.run();
    }
  }
};

}  // namespace rankpin::attention
