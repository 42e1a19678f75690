// The backward pass on Hopper: persistent and warp-specialised. In the producer warpgroup, one
// thread schedules tiles and loads their rows of A, and a second warp streams blocks of B.
//
// Each consumer warpgroup computes 64 rows of a tile. As in the forward pass, it issues the GEMMs
// for one block's gradients together with S and dP of the next block, and its softmax then overlaps
// the GEMMs of the other consumer. For dK and dV, a tile of only 64 rows is shared by two
// consumers, which compute one gradient each: see `ProbsExchange`. With `kFused`, the kernel for dK
// and dV computes dQ too: see `FusedDq`.
#pragma once

#include "attention/backward.cuh"
#include "attention/sm90_fused_dq.cuh"
#include "attention/sm90_tile.cuh"
#include "trace.cuh"

namespace rankpin::attention {

// B[kDp] has stages of its own, since it is released sooner and can do with fewer.
template <class Traits, int kStagesS, int kStagesDp, bool kPingpong, bool kFused>
struct Sm90Backward : Kernel {
  static constexpr int kBlockN = Traits::kBlockN;
  static constexpr int kRowGroups = Traits::kBlockM / kConsumerRows;
  static constexpr bool kSharesRows = Traits::kTransposed && kRowGroups == 1;
  static constexpr int kConsumers = kSharesRows ? 2 : kRowGroups;
  static constexpr int kConsumerWarps = kConsumers * kWarpsPerConsumer;
  static_assert(Traits::kBlockM % kConsumerRows == 0 && kConsumers > 1);

  // Named barriers. Those from 1 on are the consumers' turns in the ping-pong.
  static constexpr int kProbsFull = 8, kProbsEmpty = 9;

  using ATile = Sm90Tile<typename Traits::Element, Traits::kHeadDim, kConsumerRows>;
  using BTile = Sm90Tile<typename Traits::Element, Traits::kHeadDim, kBlockN>;
  using Dq = Conditional<kFused, FusedDq<Traits>, NoFusedDq>;

  struct Params {
    TensorMap a[2], b[2], out;  // (dim, tokens, heads, batch)
    BackwardProblem problem;
  };

  struct SharedStorage {
    ATile a[kRowGroups][2];
    BTile b_s[kStagesS], b_dp[kStagesDp];
    Dq::SharedStorage dq;
    ColumnStatistics<Traits::kTransposed ? kBlockN : 16> statistics[kStagesS];
    ProbsExchange<kSharesRows ? kBlockN : 8> exchanges[kSharesRows ? kWarpsPerConsumer : 1];
    Pipeline<kStagesS> s_pipeline;  // guards `b_s` and `statistics`
    Pipeline<kStagesDp> dp_pipeline;
    Pipeline<1> a_pipelines[kRowGroups], tile_pipeline;
    BackwardTile tile;  // negative `steps` mean that the work is done
  };

  static constexpr int kThreads = (kConsumers + 1) * kWarpgroupThreads;
  static constexpr int kSharedBytes = sizeof(SharedStorage);

  RANKPIN_DEVICE static void schedule_tiles(const Params& params, SharedStorage& shared) {
    typename Traits::template Scheduler<true> scheduler(params.problem.schedule);
    for (PipelineState<1> state;; state.advance()) {
      shared.tile_pipeline.producer_wait(state);
      Job job;
      const bool has_job = scheduler.next(job);
      shared.tile = has_job ? Traits::tile_of(params.problem, job) : BackwardTile{.steps = -1};
      shared.tile_pipeline.full[0].arrive();
      if (!has_job) return;

      // The consumers are still on the tile before, so there is time to fetch this one into L2.
      TmaCoord coord{0, job.row, int(job.head), job.sequence.row_batch};
#pragma unroll 1
      for (; coord.y < job.row + Traits::kBlockM; coord.y += kConsumerRows) {
        for (int i = 0; i < 2; ++i) ATile::prefetch(params.a[i], coord);
        if (!Traits::kTransposed) ATile::prefetch(params.out, coord);
      }
      coord.y = job.row;
#pragma unroll 1
      for (int group = 0; group < kRowGroups; ++group, coord.y += kConsumerRows) {
        Mbarrier& full = shared.a_pipelines[group].producer_acquire(state, sizeof(shared.a[0]));
        for (int i = 0; i < 2; ++i) {
          shared.a[group][i].load(params.a[i], coord, full, l2_policy(Evict::kNormal));
        }
      }
    }
  }

  template <int kStages>
  RANKPIN_DEVICE static void release(Pipeline<kStages>& pipeline, int stage) {
    pipeline.empty[stage].arrive_if(lane_index() == 0);
  }

  // By whole warps. Returns false when there is none.
  RANKPIN_DEVICE static bool next_tile(BackwardTile& tile, const TileSchedule& schedule,
                                       SharedStorage& shared, PipelineState<1> state) {
    shared.tile_pipeline.consumer_wait(state);
    tile = shared.tile;
    Sequence& sequence = tile.sequence;
    sequence.rows = Traits::kVarlen ? uniform(sequence.rows) : schedule.rows;
    sequence.columns = Traits::kVarlen ? uniform(sequence.columns) : schedule.columns;
    tile.columns = {uniform(tile.columns.first), uniform(tile.columns.end)};
    sequence.row_batch = uniform(sequence.row_batch);
    tile.head = uniform(tile.head);
    tile.split = uniform(tile.split);
    tile.row = uniform(tile.row);
    tile.first_column = uniform(tile.first_column);
    tile.steps = uniform(tile.steps);
    release(shared.tile_pipeline, 0);
    return tile.steps >= 0;
  }

  RANKPIN_DEVICE static void stream_blocks(const Params& params, SharedStorage& shared) {
    const BackwardProblem& problem = params.problem;
    const u64 policy = l2_policy(Evict::kNormal);
    PipelineState<kStagesS> s_state;
    PipelineState<kStagesDp> dp_state;
    PipelineState<1> state;
    Tracer trace;
    trace.start_producer(lane_index() == 0);
    for (BackwardTile tile; next_tile(tile, problem.schedule, shared, state); state.advance()) {
      typename Traits::BlockIterator block(tile);
#pragma unroll 1
      for (int step = 0; step < tile.steps; ++step, block.advance(tile)) {
        const TmaCoord coord{0, block.column, block.head, tile.sequence.column_batch};
        Mbarrier& s_full = shared.s_pipeline.full[s_state.stage];
        shared.s_pipeline.producer_wait(s_state, trace);
        if constexpr (Traits::kTransposed) {
          // Not by TMA, since a sequence's statistics need not be aligned to 16 bytes.
          shared.statistics[s_state.stage].template load<kWarpThreads>(
              problem.statistics, coord.w, block.head, block.column, lane_index());
          s_full.expect_cp_async();
          __syncwarp();
        }
        if (elect_one()) {
          s_full.arrive_and_expect_tx(sizeof(BTile));
          shared.b_s[s_state.stage].load(params.b[kS], coord, s_full, policy);
          Mbarrier& dp_full = shared.dp_pipeline.producer_acquire(dp_state, sizeof(BTile));
          shared.b_dp[dp_state.stage].load(params.b[kDp], coord, dp_full, policy);
        }
        __syncwarp();
        s_state.advance();
        dp_state.advance();
      }
    }
    trace.finish_producer();
  }

  // It computes P if `kHasS`, and the gradient of A[kS] if `kHasDp`.
  template <bool kHasS, bool kHasDp>
  struct Consumer {
    static constexpr bool kHasDv = Traits::kTransposed && kHasS;
    using Scores = Traits::Scores;

    // One of B whose gradients are still to be computed.
    struct Block {
      int s_stage, dp_stage, head, column;
    };

    const BackwardProblem& problem;
    SharedStorage& shared;
    const int index, warp;
    const int row_group = kSharesRows ? 0 : index;
    PipelineState<kStagesS> s_state;
    PipelineState<kStagesDp> dp_state;
    BackwardTile tile;  // whose `steps` count down
    Traits::BlockIterator block{tile};
    ColumnRange visible, unmasked;  // for the warpgroup, and for the warp
    RowStatistics rows;
    Traits::Packed probs, ds;
    Traits::Accumulator acc[2];  // the gradients of A
    Dq dq{shared.dq, index, warp};
    Tracer trace;

    RANKPIN_DEVICE void run() {
      const TileSchedule& schedule = problem.schedule;
      trace.start_consumer();
      if (index == kConsumers - 1) pingpong_signal();
      if (!kHasS) named_barrier_arrive(kProbsEmpty, 2 * kWarpgroupThreads);
      for (PipelineState<1> state; next_tile(tile, schedule, shared, state); state.advance()) {
        tile.row += row_group * kConsumerRows;
        visible = schedule.window.blocks<kBlockN>(tile.sequence, tile.row, kConsumerRows);
        tile.row += warp * kFragmentRows;
        unmasked = Traits::unmasked(problem, tile.sequence, tile.row);
        block = typename Traits::BlockIterator(tile);
        trace.begin(Activity::kReduce);
        if constexpr (!Traits::kTransposed) rows = Traits::row_statistics(problem, tile, tile.row);
#pragma unroll
        for (int i = 0; i < ATile::Dim::kPadded / 2; ++i) acc[kS][i] = acc[kDp][i] = 0;

        shared.a_pipelines[row_group].consumer_wait(state, trace);
        if constexpr (kFused) {
          if (tile.steps > 0) compute_fused_blocks();
          for (auto& pipeline : shared.a_pipelines) release(pipeline, 0);  // dQ reads all keys
        } else {
          release_a_if(tile.steps == 0);
#pragma unroll 1
          while (tile.steps > 0) {
            if (block_is_visible()) {
              compute_visible_blocks();
            } else {
              skip_block();
            }
          }
        }
        trace.begin(Activity::kStore);
        if constexpr (kHasDp) Traits::store(problem, tile, tile.row, kS, acc[kS]);
        if constexpr (kHasDv) Traits::store(problem, tile, tile.row, kDp, acc[kDp]);
        __syncwarp();  // keeps the loop's counters in uniform registers
      }
      trace.finish_consumer();
    }

    RANKPIN_DEVICE bool block_is_visible() const {
      return kSharesRows || (block.column >= visible.first && block.column < visible.end);
    }

    // Up to the next block that is all masked, or the tile's end.
    RANKPIN_DEVICE void compute_visible_blocks() {
      Scores scores, dp;
      Block previous = first_block(scores, dp);
#pragma unroll 1
      while (tile.steps > 0 && block_is_visible()) {
        // Each wait leaves one GEMM running, and frees the registers that the next one fills.
        pingpong_wait();
        issue_gradients(previous);
        if constexpr (kHasDv && kHasDp) wgmma_wait<1>();
        if constexpr (kHasS) {
          issue_s(scores);
        } else {
          issue_dp(dp);
        }
        wgmma_wait<1>();
        release_b(previous);
        if constexpr (kHasS) issue_dp(dp);
        pingpong_signal();
        previous = softmax_and_gradient(scores, dp);
      }
      issue_gradients(previous);
      wgmma_wait<0>();
      release_b(previous);
    }

    // A block that is all masked is computed too, since the other consumer needs its dS.
    RANKPIN_DEVICE void compute_fused_blocks() {
      Scores scores, dp;
      typename Dq::Accumulator term;
      Block previous = first_block(scores, dp);
#pragma unroll 1
      while (tile.steps > 0) {
        pingpong_wait();
        issue_fused_gradients(term, previous);
        wgmma_wait<1>();
        release_b(previous);
        issue_s(scores);
        pingpong_signal();  // early, so that the tensor cores have work while dQ is added
        wgmma_wait<1>();
        add_dq(term, previous);
        issue_dp(dp);
        previous = softmax_and_gradient(scores, dp);
      }
      trace.begin(Activity::kMultiply);
      issue_fused_gradients(term, previous);
      wgmma_wait<0>();
      release_b(previous);
      add_dq(term, previous);
    }

    // dK goes first, since the term of dQ takes the registers of dS.
    RANKPIN_DEVICE void issue_fused_gradients(auto& term, Block of) {
      BTile::gemm(acc[kS], ds, shared.b_s, of.s_stage);
      BTile::gemm(acc[kDp], probs, shared.b_dp, of.dp_stage);
      wgmma_wait<1>();
      dq.issue(term, shared.a);
    }

    RANKPIN_DEVICE void add_dq(auto& term, Block of) {
      dq.add(term, problem.dq_sums, tile.sequence.column_batch, of.head, of.column);
    }

    RANKPIN_DEVICE Block first_block(Scores& scores, Scores& dp) {
      pingpong_wait();
      issue_s(scores);
      issue_dp(dp);
      pingpong_signal();
      return softmax_and_gradient(scores, dp);
    }

    RANKPIN_DEVICE void skip_block() {
      pingpong_wait();
      pingpong_signal();
      release_a_if(tile.steps == 1);
      shared.s_pipeline.consumer_wait(s_state, trace);
      release(shared.s_pipeline, s_state.stage);
      shared.dp_pipeline.consumer_wait(dp_state, trace);
      release(shared.dp_pipeline, dp_state.stage);
      next_block();
    }

    RANKPIN_DEVICE void next_block() {
      --tile.steps;
      block.advance(tile);
      s_state.advance();
      dp_state.advance();
    }

    RANKPIN_DEVICE auto a_descriptor(int operand) const {
      return SmemDescriptor<Major::kK>{opaque(shared.a[row_group][operand].k_major().low)};
    }

    RANKPIN_DEVICE void issue_s(Scores& scores) {
      if constexpr (kHasS) {
        shared.s_pipeline.consumer_wait(s_state, trace);
        BTile::gemm_transposed(scores, a_descriptor(kS), shared.b_s, s_state.stage);
      }
    }

    RANKPIN_DEVICE void issue_dp(Scores& dp) {
      if constexpr (kHasDp) {
        shared.dp_pipeline.consumer_wait(dp_state, trace);
        BTile::gemm_transposed(dp, a_descriptor(kDp), shared.b_dp, opaque(dp_state.stage));
      }
    }

    RANKPIN_DEVICE void issue_gradients(Block of) {
      if constexpr (kHasDv) BTile::gemm(acc[kDp], probs, shared.b_dp, of.dp_stage);
      if constexpr (kHasDp) BTile::gemm(acc[kS], ds, shared.b_s, of.s_stage);
    }

    // From S and dP in flight to `probs` and `ds`. Moves on, and returns the block.
    RANKPIN_DEVICE Block softmax_and_gradient(Scores& scores, Scores& dp) {
      const Block current{s_state.stage, dp_state.stage, block.head, block.column};
      if constexpr (kHasS) {
        wgmma_wait<kHasDp>();
        fence_operand(scores);
        trace.begin(Activity::kSoftmax);
        Traits::softmax(scores, statistic(kS), problem, tile.sequence, tile.row, block.column,
                        unmasked);
      } else {
        shared.s_pipeline.consumer_wait(s_state, trace);
      }
      if constexpr (!kHasS) trace.begin(Activity::kSoftmax);
      if constexpr (kSharesRows) exchange_probs(scores);
      if constexpr (kHasDp) {
        wgmma_wait<0>();
        fence_operand(dp);
        if (!kHasDv) release(shared.dp_pipeline, current.dp_stage);
        if (!kFused) release_a_if(tile.steps == 1);
        Traits::softmax_gradient(dp, scores, statistic(kDp));
        Traits::pack_operand(ds, dp);
        fence_operand(ds);
        if constexpr (kFused) dq.publish(ds);
      } else {
        release(shared.s_pipeline, current.s_stage);
        release_a_if(tile.steps == 1);
        shared.dp_pipeline.consumer_wait(dp_state, trace);
      }
      if constexpr (kHasDv) {
        Traits::pack_operand(probs, scores);
        fence_operand(probs);
      }
      next_block();
      return current;
    }

    RANKPIN_DEVICE auto statistic(int operand) const {
      if constexpr (Traits::kTransposed) {
        return shared.statistics[s_state.stage].read(operand);
      } else {
        return rows.read(operand);
      }
    }

    RANKPIN_DEVICE void exchange_probs(Scores& scores) {
      named_barrier_sync(kHasS ? kProbsEmpty : kProbsFull, 2 * kWarpgroupThreads);
      if constexpr (kHasS) {
        shared.exchanges[warp].write(scores);
      } else {
        shared.exchanges[warp].read(scores);
      }
      named_barrier_arrive(kHasS ? kProbsFull : kProbsEmpty, 2 * kWarpgroupThreads);
    }

    RANKPIN_DEVICE void release_a_if(bool done) {
      shared.a_pipelines[row_group].empty[0].arrive_if(done && lane_index() == 0);
    }

    // Once the GEMMs for a block's gradients are complete.
    RANKPIN_DEVICE void release_b(Block of) {
      if constexpr (kHasDp) {
        fence_operand(acc[kS]);
        release(shared.s_pipeline, of.s_stage);
      }
      if constexpr (kHasDv) {
        fence_operand(acc[kDp]);
        release(shared.dp_pipeline, of.dp_stage);
      }
    }

    RANKPIN_DEVICE void pingpong_wait() {
      trace.begin(Activity::kMultiply);
      if (kPingpong) named_barrier_sync(1 + index, 2 * kWarpgroupThreads);
    }
    RANKPIN_DEVICE void pingpong_signal() {
      const int next = index + 1 == kConsumers ? 0 : index + 1;
      if (kPingpong) named_barrier_arrive(1 + next, 2 * kWarpgroupThreads);
    }
  };

  RANKPIN_DEVICE static void run(const Params& params) {
    SharedStorage& shared = shared_storage<SharedStorage>();
    const int warp = warp_index(), warpgroup = warp / kWarpsPerConsumer;
    if (threadIdx.x == 0) {
      for (const TensorMap& map : params.a) map.prefetch();
      for (const TensorMap& map : params.b) map.prefetch();
      shared.s_pipeline.init(kConsumerWarps);
      shared.dp_pipeline.init(kConsumerWarps);
      shared.tile_pipeline.init(kConsumerWarps + 1);
      for (Pipeline<1>& pipeline : shared.a_pipelines) {
        pipeline.init(kFused ? kConsumerWarps : kConsumerWarps / kRowGroups);
      }
      if constexpr (kFused) shared.dq.init();
    }
    sync_barrier_init();
    launch_dependents();
    wait_on_dependencies();

    if (warpgroup == 0) {
      warpgroup_reg_dealloc<producer_registers(kConsumers)>();
      if (warp == 0 && elect_one()) schedule_tiles(params, shared);
      if (warp == 1) stream_blocks(params, shared);
    } else {
      warpgroup_reg_alloc<consumer_registers(kConsumers)>();
      const int index = warpgroup - 1, my_warp = warp % kWarpsPerConsumer;
      if constexpr (!kSharesRows) {
        Consumer<true, true>{params.problem, shared, index, my_warp}.run();
      } else if (index == 0) {
        Consumer<true, false>{params.problem, shared, 0, my_warp}.run();
      } else {
        Consumer<false, true>{params.problem, shared, 1, my_warp}.run();
      }
    }
  }
};

}  // namespace rankpin::attention
