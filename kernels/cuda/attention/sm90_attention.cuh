// Attention on Hopper. One thread feeds a ring of key and value blocks by TMA, and each consumer
// warpgroup takes 64 rows of a tile through it.
//
// Consumers take turns at the tensor cores. A turn starts two products: the scores of one block,
// and the weighted values of the block before. The softmax then runs under both products of the
// other consumers. Turns run on across tiles without a gap: one tile's last values share a turn
// with the next tile's first scores.
#pragma once

#include "attention/output.cuh"
#include "sm90_tma.cuh"
#include "sm90_wgmma.cuh"

namespace rankpin::attention {

template <class T, int kDim, int kPack, bool kSplit, bool kNegated, int kRows, int kKeys,
          int kStages>
struct Sm90Attention : Kernel {
  static constexpr int kConsumerRows = 64;
  static constexpr int kConsumers = kRows / kConsumerRows;
  static constexpr int kWarpsPerConsumer = kWarpgroupThreads / kWarpThreads;
  static constexpr int kPanelColumns = kRowBytes / sizeof(T);
  static constexpr int kPanels = kDim / kPanelColumns;
  static_assert(kRows % kConsumerRows == 0 && kConsumerRows % kPack == 0 && kKeys % 16 == 0);

  static constexpr int kProducerRegisters = kConsumers <= 2 ? 40 : 32;
  static constexpr int kConsumerRegisters = kConsumers <= 2 ? 232 : kConsumers == 3 ? 160 : 112;
  // Where they fit beside the sums, scores, weights and 40 others, which spares shared memory.
  static constexpr bool kQueriesInRegisters = (kDim + kKeys) * 3 / 4 + 40 <= kConsumerRegisters;

  struct Params {
    TensorMap q;     // (dim, heads, queries, batch)
    TensorMap k, v;  // (dim, keys, heads, batch)
    Problem problem;
  };

  struct Shared {
    u8 queries[kConsumers][kPanels][kConsumerRows * kRowBytes];
    u8 stages[kStages][kPanels][kKeys * kRowBytes];  // in order of use: K0, K1, V0, K2, V1, ...
    Pipeline<kStages> ring;
    Pipeline<1> inboxes[kConsumers];  // each guards a consumer's `queries` and `tiles`
    Tile tiles[kConsumers];           // one without blocks means that the work is done
  };

  static constexpr int kThreads = (kConsumers + 1) * kWarpgroupThreads;
  static constexpr int kSharedBytes = sizeof(Shared);

  struct Producer {
    const Params& params;
    Shared& shared;
    const Problem& problem = params.problem;
    // Decode reads each key once, and goes faster if L2 is told so.
    const bool decodes = problem.row_tiles * problem.packs == 1;
    const u64 policy = l2_policy(decodes ? Evict::kFirst : Evict::kNormal);
    Cursor<kStages> at;
    Cursor<1> inbox_at;

    __device__ __forceinline__ void run() {
      Schedule<kRows, kKeys, kPack> schedule(problem);
      Corner values{0, -1};  // of the block whose keys went last
      if (decodes) prefetch_first_blocks(schedule.tile());
      wait_for_earlier_kernels();
      for (; !schedule.done(); schedule.advance()) {
        const Tile tile = schedule.tile();
        if (!decodes) prefetch_queries(tile);
#pragma unroll 1
        for (int block = tile.first_block; block < tile.end_block; ++block) {
          const Corner keys = keys_of(tile, block);
          load(params.k, keys);
          if (values.y >= 0) load(params.v, values);
          if (block == tile.first_block) send(tile);
          values = keys;
        }
      }
      load(params.v, values);
      send(Tile{});
    }

    __device__ __forceinline__ void load(const TensorMap& map, Corner from) {
      Barrier& full = shared.ring.acquire(at, sizeof(shared.stages[0]));
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel, from.x += kPanelColumns) {
        tma_load(shared_address(shared.stages[at.stage][panel]), map, from, full, policy);
      }
      at.advance();
    }

    __device__ __forceinline__ Corner keys_of(const Tile& tile, int block, int panel = 0) const {
      return {panel * kPanelColumns, problem.first_key<kKeys>(block), tile.kv_head, tile.batch};
    }

    // As many as the ring holds, while the kernel before this one ends.
    __device__ __forceinline__ void prefetch_first_blocks(const Tile& tile) {
      const int blocks = min(tile.end_block - tile.first_block, kStages / 2);
#pragma unroll 1
      for (int i = 0; i < blocks * kPanels; ++i) {
        const Corner corner = keys_of(tile, tile.first_block + i / kPanels, i % kPanels);
        tma_prefetch(params.k, corner);
        tma_prefetch(params.v, corner);
      }
    }

    __device__ __forceinline__ static Corner queries_of(const Tile& tile, int consumer, int panel) {
      const int query = (tile.row + consumer * kConsumerRows) / kPack;
      return {panel * kPanelColumns, tile.head, query, tile.batch};
    }

    __device__ __forceinline__ void prefetch_queries(const Tile& tile) {
#pragma unroll 1
      for (int i = 0; i < kConsumers * kPanels; ++i) {
        tma_prefetch(params.q, queries_of(tile, i / kPanels, i % kPanels));
      }
    }

    __device__ __forceinline__ void send(const Tile& tile) {
#pragma unroll 1
      for (int consumer = 0; consumer < kConsumers; ++consumer) {
        Pipeline<1>& inbox = shared.inboxes[consumer];
        inbox.empty[0].wait(inbox_at.parity ^ 1);
        shared.tiles[consumer] = tile;
        inbox.full[0].arrive_expecting(tile.end_block ? sizeof(shared.queries[0]) : 0);
        if (!tile.end_block) continue;
#pragma unroll
        for (int panel = 0; panel < kPanels; ++panel) {
          tma_load(shared_address(shared.queries[consumer][panel]), params.q,
                   queries_of(tile, consumer, panel), inbox.full[0], l2_policy(Evict::kFirst));
        }
      }
      inbox_at.advance();
    }
  };

  struct Consumer {
    using Rows = Softmax<T, kKeys, kNegated>;

    const Problem& problem;
    Shared& shared;
    const int index, warp;
    Cursor<kStages> at;
    Cursor<1> inbox_at;
    u32 queries[kDim / 16][4];
    Rows::Scores scores;
    Rows::Weights weights;
    float sums[kDim / 2];

    __device__ __forceinline__ void run() {
      if (index == kConsumers - 1) pass_turn();
      Tile tile = receive();
      first_turn(tile);
      Rows rows;
      rows.begin(weights, scores, problem.scale);
      while (true) {
#pragma unroll 1
        for (int block = tile.first_block + 1; block < tile.end_block; ++block) {
          turn(tile, block, block > tile.first_block + 1);
          rows.add(weights, scores, problem.scale, sums);
        }
        const bool accumulates = tile.end_block > tile.first_block + 1;
        const Tile next = receive();
        if (!next.end_block) {
          last_turn(accumulates);
          store_rows<kPack, kSplit>(problem, tile, tile.row, sums, rows);
          return;
        }
        turn(next, next.first_block, accumulates);
        Rows next_rows;
        next_rows.begin(weights, scores, problem.scale);
        store_rows<kPack, kSplit>(problem, tile, tile.row, sums, rows);
        __syncwarp();  // keeps the loop's counters in uniform registers
        tile = next;
        rows = next_rows;
      }
    }

    // Add the values that `weights` belong to into `sums`, and get the `scores` of `block`.
    __device__ __forceinline__ void turn(const Tile& tile, int block, bool accumulates) {
      const int key_stage = next_stage();
      take_turn();
      start_scores(key_stage);
      const int value_stage = next_stage();
      start_values(value_stage, accumulates);
      pass_turn();
      finish_scores<1>(key_stage, tile, block);
      finish_values(value_stage);
    }

    __device__ __forceinline__ void first_turn(const Tile& tile) {
      const int stage = next_stage();
      take_turn();
      start_scores(stage);
      pass_turn();
      finish_scores<0>(stage, tile, tile.first_block);
    }

    __device__ __forceinline__ void last_turn(bool accumulates) {
      const int stage = next_stage();
      take_turn();
      start_values(stage, accumulates);
      pass_turn();
      finish_values(stage);
    }

    // The next tile, with `row` at this warp's first.
    __device__ __forceinline__ Tile receive() {
      shared.inboxes[index].wait(inbox_at);
      inbox_at.advance();
      Tile tile = shared.tiles[index];
      tile.row = uniform(tile.row) + index * kConsumerRows + warp * kFragmentRows;
      tile.first_block = uniform(tile.first_block);
      tile.end_block = uniform(tile.end_block);
      if constexpr (kQueriesInRegisters) {
        const int row = warp * kFragmentRows + lane_index() % 16;
#pragma unroll
        for (int slice = 0; slice < kDim / 16; ++slice) {
          const u32 panel = shared_address(shared.queries[index][slice / 4]);
          load_matrices(queries[slice], panel + swizzled(row, slice % 4 * 2 + lane_index() / 16));
        }
      }
      return tile;
    }

    __device__ __forceinline__ static int uniform(int value) {
      return __shfl_sync(kAllLanes, value, 0);
    }

    __device__ __forceinline__ int next_stage() {
      shared.ring.wait(at);
      const int stage = at.stage;
      at.advance();
      return stage;
    }

    __device__ __forceinline__ void start_scores(int stage) {
      const auto q = SharedOperand<Major::kK>::at(shared_address(shared.queries[index]));
      const auto k = SharedOperand<Major::kK>::at(shared_address(shared.stages))
                         .plus_bytes(stage * sizeof(shared.stages[0]));
      wgmma_fence();
#pragma unroll
      for (int slice = 0; slice < kDim / 16; ++slice) {
        const int panel = slice / 4;
        const auto b = k.plus_bytes(panel * kKeys * kRowBytes).k_slice(slice % 4);
        if constexpr (kQueriesInRegisters) {
          Wgmma<T, kKeys>::issue(scores, queries[slice], b, slice > 0);
        } else {
          const auto a = q.plus_bytes(panel * kConsumerRows * kRowBytes).k_slice(slice % 4);
          Wgmma<T, kKeys>::issue(scores, a, b, slice > 0);
        }
      }
      wgmma_commit();
    }

    __device__ __forceinline__ void start_values(int stage, bool accumulates) {
      const auto v = SharedOperand<Major::kMN>::at(shared_address(shared.stages), kKeys * kRowBytes)
                         .plus_bytes(stage * sizeof(shared.stages[0]));
      wgmma_fence();
#pragma unroll
      for (int slice = 0; slice < kKeys / 16; ++slice) {
        Wgmma<T, kDim>::issue(sums, weights[slice], v.k_slice(slice), accumulates || slice > 0);
      }
      wgmma_commit();
    }

    template <int kPending>
    __device__ __forceinline__ void finish_scores(int stage, const Tile& tile, int block) {
      wgmma_wait<kPending>();
      pin_registers(scores);
      shared.ring.release(stage);
      if (block == (kQueriesInRegisters ? tile.first_block : tile.end_block - 1)) {
        shared.inboxes[index].release(0);
      }
      mask<kPack, kNegated>(scores, problem, tile.row, block);
    }

    __device__ __forceinline__ void finish_values(int stage) {
      wgmma_wait<0>();
      pin_registers(sums);
      shared.ring.release(stage);
    }

    __device__ __forceinline__ void take_turn() {
      if constexpr (kConsumers > 1) named_sync(1 + index, 2 * kWarpgroupThreads);
    }
    __device__ __forceinline__ void pass_turn() {
      const int next = index + 1 == kConsumers ? 0 : index + 1;
      if constexpr (kConsumers > 1) named_arrive(1 + next, 2 * kWarpgroupThreads);
    }
  };

  __device__ __forceinline__ static void run(const Params& params) {
    Shared& shared = shared_storage<Shared>();
    const int warp = warp_index(), warpgroup = warp / kWarpsPerConsumer;
    if (threadIdx.x == 0) {
      params.q.prefetch();
      params.k.prefetch();
      params.v.prefetch();
      shared.ring.init(kConsumers * kWarpsPerConsumer);
      for (Pipeline<1>& inbox : shared.inboxes) inbox.init(kWarpsPerConsumer);
    }
    publish_barriers();
    let_next_kernel_start();

    // Consumers touch global memory only after the producer, which waits for earlier kernels.
    if (warpgroup == 0) {
      if constexpr (kConsumers > 1) shrink_registers<kProducerRegisters>();
      if (warp == 0 && elect_one()) Producer{params, shared}.run();
    } else {
      if constexpr (kConsumers > 1) grow_registers<kConsumerRegisters>();
      Consumer{params.problem, shared, warpgroup - 1, warp % kWarpsPerConsumer}.run();
    }
  }
};

}  // namespace rankpin::attention
