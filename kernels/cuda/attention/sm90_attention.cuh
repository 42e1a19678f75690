// Attention on Hopper: persistent and warp-specialised. One producer thread fills a pipeline of K
// and V blocks by TMA, and each consumer warpgroup computes 64 rows of a tile.
//
// Consumers ping-pong on the tensor cores. A step issues two GEMMs: Q @ K^T of one block, and P @ V
// of the block before. The softmax then overlaps both GEMMs of the other consumers. Steps run on
// across tiles without a gap: one tile's last P @ V shares a step with the next tile's first GEMM.
#pragma once

#include "attention/epilogue.cuh"
#include "sm90_tma.cuh"
#include "sm90_wgmma.cuh"

namespace rankpin::attention {

template <class T, int kHeadDim, int kPackGqa, bool kSplitKv, bool kNegativeScale, int kBlockM,
          int kBlockN, int kStages>
struct Sm90Attention : Kernel {
  static constexpr int kConsumerRows = 64;
  static constexpr int kConsumers = kBlockM / kConsumerRows;
  static constexpr int kWarpsPerConsumer = kWarpgroupThreads / kWarpThreads;
  static constexpr int kPanelColumns = kRowBytes / sizeof(T);
  static constexpr int kPanels = kHeadDim / kPanelColumns;
  static_assert(kBlockM % kConsumerRows == 0 && kConsumerRows % kPackGqa == 0 && kBlockN % 16 == 0);

  static constexpr int kProducerRegisters = kConsumers <= 2 ? 40 : 32;
  static constexpr int kConsumerRegisters = kConsumers <= 2 ? 232 : kConsumers == 3 ? 160 : 112;
  // Where Q fits beside O, S, P and 40 other registers, which saves shared-memory bandwidth.
  static constexpr bool kQueriesInRegisters =
      (kHeadDim + kBlockN) * 3 / 4 + 40 <= kConsumerRegisters;

  struct Params {
    TensorMap q;     // (dim, heads, queries, batch)
    TensorMap k, v;  // (dim, keys, heads, batch)
    Problem problem;
  };

  struct SharedStorage {
    u8 queries[kConsumers][kPanels][kConsumerRows * kRowBytes];
    u8 stages[kStages][kPanels][kBlockN * kRowBytes];  // in order of use: K0, K1, V0, K2, V1, ...
    Pipeline<kStages> kv_pipeline;
    Pipeline<1> q_pipelines[kConsumers];  // each guards a consumer's `queries` and `tiles`
    WorkTile tiles[kConsumers];           // one without blocks means that the work is done
  };

  static constexpr int kThreads = (kConsumers + 1) * kWarpgroupThreads;
  static constexpr int kSharedBytes = sizeof(SharedStorage);

  struct Producer {
    const Params& params;
    SharedStorage& shared;
    const Problem& problem = params.problem;
    // Decode reads each key once, and goes faster if L2 is told so.
    const bool decodes = problem.m_blocks * problem.packs == 1;
    const u64 policy = l2_policy(decodes ? Evict::kFirst : Evict::kNormal);
    PipelineState<kStages> kv_state;
    PipelineState<1> q_state;

    RANKPIN_DEVICE void run() {
      TileScheduler<kBlockM, kBlockN, kPackGqa> scheduler(problem);
      TmaCoord values{0, -1};  // of the block whose keys went last
      if (decodes) prefetch_first_blocks(scheduler.tile());
      wait_on_dependencies();
      for (; !scheduler.done(); scheduler.advance()) {
        const WorkTile tile = scheduler.tile();
        if (!decodes) prefetch_queries(tile);
#pragma unroll 1
        for (int block = tile.first_block; block < tile.end_block; ++block) {
          const TmaCoord keys = keys_of(tile, block);
          load(params.k, keys);
          if (values.y >= 0) load(params.v, values);
          if (block == tile.first_block) load_queries(tile);
          values = keys;
        }
      }
      load(params.v, values);
      load_queries(WorkTile{});
    }

    RANKPIN_DEVICE void load(const TensorMap& map, TmaCoord from) {
      Mbarrier& full = shared.kv_pipeline.producer_acquire(kv_state, sizeof(shared.stages[0]));
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel, from.x += kPanelColumns) {
        tma_load(shared_address(shared.stages[kv_state.stage][panel]), map, from, full, policy);
      }
      kv_state.advance();
    }

    RANKPIN_DEVICE TmaCoord keys_of(const WorkTile& tile, int block, int panel = 0) const {
      return {panel * kPanelColumns, problem.first_key<kBlockN>(block), tile.kv_head, tile.batch};
    }

    // As many as the pipeline holds, while the previous kernel ends.
    RANKPIN_DEVICE void prefetch_first_blocks(const WorkTile& tile) {
      const int blocks = min(tile.end_block - tile.first_block, kStages / 2);
#pragma unroll 1
      for (int i = 0; i < blocks * kPanels; ++i) {
        const TmaCoord coord = keys_of(tile, tile.first_block + i / kPanels, i % kPanels);
        tma_prefetch(params.k, coord);
        tma_prefetch(params.v, coord);
      }
    }

    RANKPIN_DEVICE static TmaCoord queries_of(const WorkTile& tile, int consumer, int panel) {
      const int query = (tile.row + consumer * kConsumerRows) / kPackGqa;
      return {panel * kPanelColumns, tile.head, query, tile.batch};
    }

    RANKPIN_DEVICE void prefetch_queries(const WorkTile& tile) {
#pragma unroll 1
      for (int i = 0; i < kConsumers * kPanels; ++i) {
        tma_prefetch(params.q, queries_of(tile, i / kPanels, i % kPanels));
      }
    }

    RANKPIN_DEVICE void load_queries(const WorkTile& tile) {
#pragma unroll 1
      for (int consumer = 0; consumer < kConsumers; ++consumer) {
        Pipeline<1>& q_pipeline = shared.q_pipelines[consumer];
        q_pipeline.empty[0].wait(q_state.phase ^ 1);
        shared.tiles[consumer] = tile;
        q_pipeline.full[0].arrive_and_expect_tx(tile.end_block ? sizeof(shared.queries[0]) : 0);
        if (!tile.end_block) continue;
#pragma unroll
        for (int panel = 0; panel < kPanels; ++panel) {
          tma_load(shared_address(shared.queries[consumer][panel]), params.q,
                   queries_of(tile, consumer, panel), q_pipeline.full[0], l2_policy(Evict::kFirst));
        }
      }
      q_state.advance();
    }
  };

  struct Consumer {
    using Softmax = attention::Softmax<T, kBlockN, kNegativeScale>;

    const Problem& problem;
    SharedStorage& shared;
    const int index, warp;
    PipelineState<kStages> kv_state;
    PipelineState<1> q_state;
    u32 queries[kHeadDim / 16][4];
    Softmax::Scores scores;
    Softmax::Probs probs;
    float acc[kHeadDim / 2];

    RANKPIN_DEVICE void run() {
      if (index == kConsumers - 1) pingpong_signal();
      WorkTile tile = next_tile();
      first_step(tile);
      Softmax softmax;
      softmax.first_block(probs, scores, problem.scale);
      while (true) {
#pragma unroll 1
        for (int block = tile.first_block + 1; block < tile.end_block; ++block) {
          step(tile, block, block > tile.first_block + 1);
          softmax.next_block(probs, scores, problem.scale, acc);
        }
        const bool accumulate = tile.end_block > tile.first_block + 1;
        const WorkTile next = next_tile();
        if (!next.end_block) {
          last_step(accumulate);
          store_rows<kPackGqa, kSplitKv>(problem, tile, tile.row, acc, softmax);
          return;
        }
        step(next, next.first_block, accumulate);
        Softmax next_softmax;
        next_softmax.first_block(probs, scores, problem.scale);
        store_rows<kPackGqa, kSplitKv>(problem, tile, tile.row, acc, softmax);
        __syncwarp();  // keeps the loop's counters in uniform registers
        tile = next;
        softmax = next_softmax;
      }
    }

    // Add P @ V of the previous block into `acc`, and get the `scores` of `block`.
    RANKPIN_DEVICE void step(const WorkTile& tile, int block, bool accumulate) {
      const int key_stage = next_stage();
      pingpong_wait();
      issue_qk(key_stage);
      const int value_stage = next_stage();
      issue_pv(value_stage, accumulate);
      pingpong_signal();
      wait_qk<1>(key_stage, tile, block);
      wait_pv(value_stage);
    }

    RANKPIN_DEVICE void first_step(const WorkTile& tile) {
      const int stage = next_stage();
      pingpong_wait();
      issue_qk(stage);
      pingpong_signal();
      wait_qk<0>(stage, tile, tile.first_block);
    }

    RANKPIN_DEVICE void last_step(bool accumulate) {
      const int stage = next_stage();
      pingpong_wait();
      issue_pv(stage, accumulate);
      pingpong_signal();
      wait_pv(stage);
    }

    // The next tile, with `row` at this warp's first.
    RANKPIN_DEVICE WorkTile next_tile() {
      shared.q_pipelines[index].consumer_wait(q_state);
      q_state.advance();
      WorkTile tile = shared.tiles[index];
      tile.row = uniform(tile.row) + index * kConsumerRows + warp * kFragmentRows;
      tile.first_block = uniform(tile.first_block);
      tile.end_block = uniform(tile.end_block);
      if constexpr (kQueriesInRegisters) {
        const int row = warp * kFragmentRows + lane_index() % 16;
#pragma unroll
        for (int k_block = 0; k_block < kHeadDim / 16; ++k_block) {
          const u32 panel = shared_address(shared.queries[index][k_block / 4]);
          ldmatrix(queries[k_block], panel + swizzled(row, k_block % 4 * 2 + lane_index() / 16));
        }
      }
      return tile;
    }

    RANKPIN_DEVICE static int uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }

    RANKPIN_DEVICE int next_stage() {
      shared.kv_pipeline.consumer_wait(kv_state);
      const int stage = kv_state.stage;
      kv_state.advance();
      return stage;
    }

    RANKPIN_DEVICE void issue_qk(int stage) {
      const auto q = SmemDescriptor<Major::kK>::at(shared_address(shared.queries[index]));
      const auto k = SmemDescriptor<Major::kK>::at(shared_address(shared.stages))
                         .plus_bytes(stage * sizeof(shared.stages[0]));
      wgmma_fence();
#pragma unroll
      for (int k_block = 0; k_block < kHeadDim / 16; ++k_block) {
        const int panel = k_block / 4;
        const auto b = k.plus_bytes(panel * kBlockN * kRowBytes).k_block(k_block % 4);
        if constexpr (kQueriesInRegisters) {
          Wgmma<T, kBlockN>::issue(scores, queries[k_block], b, k_block > 0);
        } else {
          const auto a = q.plus_bytes(panel * kConsumerRows * kRowBytes).k_block(k_block % 4);
          Wgmma<T, kBlockN>::issue(scores, a, b, k_block > 0);
        }
      }
      wgmma_commit();
    }

    RANKPIN_DEVICE void issue_pv(int stage, bool accumulate) {
      const auto v =
          SmemDescriptor<Major::kMN>::at(shared_address(shared.stages), kBlockN * kRowBytes)
              .plus_bytes(stage * sizeof(shared.stages[0]));
      wgmma_fence();
#pragma unroll
      for (int k_block = 0; k_block < kBlockN / 16; ++k_block) {
        Wgmma<T, kHeadDim>::issue(acc, probs[k_block], v.k_block(k_block),
                                  accumulate || k_block > 0);
      }
      wgmma_commit();
    }

    template <int kPending>
    RANKPIN_DEVICE void wait_qk(int stage, const WorkTile& tile, int block) {
      wgmma_wait<kPending>();
      fence_operand(scores);
      shared.kv_pipeline.consumer_release(stage);
      if (block == (kQueriesInRegisters ? tile.first_block : tile.end_block - 1)) {
        shared.q_pipelines[index].consumer_release(0);
      }
      mask<kPackGqa, kNegativeScale>(scores, problem, tile.row, block);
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
      for (Pipeline<1>& q_pipeline : shared.q_pipelines) q_pipeline.init(kWarpsPerConsumer);
    }
    sync_barrier_init();
    launch_dependents();

    // Consumers touch global memory only after the producer, which waits on dependencies.
    if (warpgroup == 0) {
      if constexpr (kConsumers > 1) warpgroup_reg_dealloc<kProducerRegisters>();
      if (warp == 0 && elect_one()) Producer{params, shared}.run();
    } else {
      if constexpr (kConsumers > 1) warpgroup_reg_alloc<kConsumerRegisters>();
      Consumer{params.problem, shared, warpgroup - 1, warp % kWarpsPerConsumer}.run();
    }
  }
};

}  // namespace rankpin::attention
