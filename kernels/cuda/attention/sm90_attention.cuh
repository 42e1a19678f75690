// Attention on Hopper. One thread feeds a ring of key and value blocks by TMA, and each consumer
// warpgroup takes 64 rows of a tile through it.
//
// A consumer's step starts two products at once: the scores of one block, and the weighted values
// of the block before. The softmax of the first runs under the second, and then under the products
// of the other consumers, who take turns. Steps run on across tiles without a gap: one tile's last
// values share a step with the next tile's first scores.
#pragma once

#include "attention/output.cuh"
#include "sm90_tma.cuh"
#include "sm90_wgmma.cuh"

namespace rankpin::attention {

template <class T, int kDim, int kPack, bool kSplit, bool kNegated, int kRows, int kKeys,
          int kStages, int kCluster, bool kQueriesInRegisters>
struct Sm90Attention : Kernel {
  static constexpr int kConsumerRows = 64;
  static constexpr int kConsumers = kRows / kConsumerRows;
  static constexpr int kWarpsPerConsumer = kWarpgroupThreads / kWarpThreads;
  static constexpr int kPanelColumns = kRowBytes / sizeof(T);
  static constexpr int kPanels = kDim / kPanelColumns;
  static_assert(kRows % kConsumerRows == 0 && kConsumerRows % kPack == 0 && kKeys % 16 == 0);

  struct Params {
    TensorMap q;     // (dim, heads, queries, batch)
    TensorMap k, v;  // (dim, keys, heads, batch)
    Problem problem;
  };

  struct Shared {
    u8 queries[kConsumers][kPanels][kConsumerRows * kRowBytes];
    u8 stages[kStages][kPanels][kKeys * kRowBytes];  // in order of use: K0, K1, V0, K2, V1, ...
    Pipeline<kStages, kCluster> ring;
    Pipeline<1> inboxes[kConsumers];  // each guards a consumer's `queries` and `tiles`
    Tile tiles[kConsumers];           // one without blocks means that the work is done
  };

  static constexpr int kThreads = (kConsumers + 1) * kWarpgroupThreads;
  static constexpr int kClusterBlocks = kCluster;
  static constexpr int kSharedBytes = sizeof(Shared);

  struct Producer {
    const Params& params;
    Shared& shared;
    Cursor<kStages> at;
    Cursor<1> inbox_at;

    __device__ __forceinline__ void run() {
      Schedule<kRows * kCluster, kKeys, kPack> schedule(params.problem, blockIdx.x / kCluster,
                                                        gridDim.x / kCluster);
      Corner values{0, -1};  // of the block whose keys went last
      wait_for_earlier_kernels();
      for (; !schedule.done(); schedule.advance()) {
        const Tile tile = schedule.tile();
        if constexpr (!(X & 1024)) prefetch_queries(tile);
#pragma unroll 1
        for (int block = tile.first_block; block < tile.end_block; ++block) {
          const Corner keys{0, block * kKeys, tile.kv_head, tile.batch};
          load(params.k, keys);
          if (values.y >= 0) load(params.v, values);
          if (block == tile.first_block) send(tile);
          values = keys;
        }
      }
      load(params.v, values);
      send(Tile{});
      shared.ring.drain(at);
    }

    // The blocks of a cluster each fetch a share of the rows, for all.
    __device__ __forceinline__ void load(const TensorMap& map, Corner from) {
      Barrier& full = shared.ring.acquire(at, sizeof(shared.stages[0]));
      const int share = kCluster > 1 ? block_in_cluster() * (kKeys / kCluster) : 0;
      from.y += share;
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel, from.x += kPanelColumns) {
        const u32 to = shared_address(&shared.stages[at.stage][panel][share * kRowBytes]);
        if constexpr (kCluster > 1) {
          tma_multicast(to, map, from, full, (1 << kCluster) - 1);
        } else {
          tma_load(to, map, from, full, l2_policy((X & 2048) ? Evict::kFirst : Evict::kNormal));
        }
      }
      at.advance();
    }

    __device__ __forceinline__ static int row_of_consumer(const Tile& tile, int consumer) {
      return tile.row + (kCluster > 1 ? block_in_cluster() * kRows : 0) + consumer * kConsumerRows;
    }

    __device__ __forceinline__ static Corner queries_of(const Tile& tile, int consumer, int panel) {
      const int query = row_of_consumer(tile, consumer) / kPack;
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
        shared.tiles[consumer].row = row_of_consumer(tile, consumer);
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
    const Problem& problem;
    Shared& shared;
    const int index, warp;
    Cursor<kStages> at;
    Cursor<1> inbox_at;
    u32 queries[kDim / 16][4];
    float scores[kKeys / 2];
    u32 weights[kKeys / 16][4];
    float sums[kDim / 2];

    __device__ __forceinline__ void run() {
      if (index == kConsumers - 1) pass_turn();
      Tile tile = receive();
      Softmax softmax;
      take_turn();
      const int first_stage = start_scores();
      pass_turn();
      finish_scores<0>(first_stage, tile, tile.first_block);
      softmax.absorb<true>(scores, problem.scale);
      round_weights<T>(weights, scores);

      while (true) {
#pragma unroll 1
        for (int block = tile.first_block + 1; block < tile.end_block; ++block) {
          const Decay decay = step<false>(tile, block, softmax, block > tile.first_block + 1);
          decay.apply(sums);
        }
        const bool accumulates = tile.end_block > tile.first_block + 1;
        const Tile next = receive();
        if (!next.end_block) {
          take_turn();
          const int last_stage = start_values(accumulates);
          pass_turn();
          finish_values(last_stage);
          store_rows<T, kPack, kSplit>(problem, tile, tile.row, sums, softmax);
          return;
        }
        Softmax fresh;
        step<true>(next, next.first_block, fresh, accumulates);
        store_rows<T, kPack, kSplit>(problem, tile, tile.row, sums, softmax);
        __syncwarp();
        tile = next;
        softmax = fresh;
      }
    }

    // Add the pending weights' values to `sums`, and leave the weights of `block` pending.
    template <bool kFirst>
    __device__ __forceinline__ Decay step(const Tile& tile, int block, Softmax& softmax,
                                          bool accumulates) {
      if constexpr (!(X & 4096)) shared.ring.wait(at);
      take_turn();
      const int key_stage = start_scores<!(X & 4096)>();
      if constexpr (X & 8192) pass_turn();
      const int value_stage = start_values(accumulates);
      if constexpr (!(X & 8192)) pass_turn();
      finish_scores<1>(key_stage, tile, block);
      const Decay decay = softmax.absorb<kFirst>(scores, problem.scale, [&] {
        if constexpr ((X & 32768) && !kFirst) anchor(softmax);
      });
      if constexpr (!(X & (16384 | 32768)) && (!kFirst || (X & 65536))) anchor(softmax);
      finish_values(value_stage);
      round_weights<T>(weights, scores);
      return decay;
    }

    // ptxas would hoist the wait for the values above the exponentials, and so undo their overlap.
    // It cannot move it above a store that depends on them all, though this one never happens.
    __device__ __forceinline__ void anchor(const Softmax& softmax) {
      asm volatile("{ .reg .pred p; setp.lt.f32 p, %1, 0f00000000; @p st.shared.f32 [%0], %1; }"
                   ::"r"(shared_address(&shared)), "f"(softmax.total[0] + softmax.total[1]) : "memory");
    }

    // The next tile, with `row` at this warp's first.
    __device__ __forceinline__ Tile receive() {
      shared.inboxes[index].wait(inbox_at);
      inbox_at.advance();
      Tile tile = shared.tiles[index];
      tile.row = uniform(tile.row) + warp * kFragmentRows;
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

    template <bool kWaited = false>
    __device__ __forceinline__ int next_stage() {
      if constexpr (!kWaited) shared.ring.wait(at);
      const int stage = at.stage;
      at.advance();
      return stage;
    }

    template <bool kWaited = false>
    __device__ __forceinline__ int start_scores() {
      const int stage = next_stage<kWaited>();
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
      return stage;
    }

    __device__ __forceinline__ int start_values(bool accumulates) {
      const int stage = next_stage();
      const auto v = SharedOperand<Major::kMN>::at(shared_address(shared.stages), kKeys * kRowBytes)
                         .plus_bytes(stage * sizeof(shared.stages[0]));
      wgmma_fence();
#pragma unroll
      for (int slice = 0; slice < kKeys / 16; ++slice) {
        Wgmma<T, kDim>::issue(sums, weights[slice], v.k_slice(slice), accumulates || slice > 0);
      }
      wgmma_commit();
      return stage;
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
      if constexpr (kConsumers > 1 && !(X & 128)) named_sync(1 + index, 2 * kWarpgroupThreads);
    }
    __device__ __forceinline__ void pass_turn() {
      const int next = index + 1 == kConsumers ? 0 : index + 1;
      if constexpr (kConsumers > 1 && !(X & 128)) named_arrive(1 + next, 2 * kWarpgroupThreads);
    }
  };

  __device__ __forceinline__ static void run(const Params& params) {
    Shared& shared = shared_storage<Shared>();
    const int warp = warp_index();
    if (threadIdx.x == 0) {
      params.q.prefetch();
      params.k.prefetch();
      params.v.prefetch();
      shared.ring.init(kConsumers * kWarpsPerConsumer);
      for (Pipeline<1>& inbox : shared.inboxes) inbox.init(kWarpsPerConsumer);
    }
    publish_barriers<kCluster>();
    let_next_kernel_start();

    // Consumers touch global memory only after the producer, which waits for earlier kernels.
    if (warp < kWarpsPerConsumer) {
      if constexpr (kConsumers > 1) shrink_registers<kConsumers == 2 ? 40 : 32>();
      if (warp == 0 && elect_one()) Producer{params, shared}.run();
    } else {
      if constexpr (kConsumers > 1) grow_registers<kConsumers == 2 ? 232 : 160>();
      Consumer{params.problem, shared, warp / kWarpsPerConsumer - 1, warp % kWarpsPerConsumer}.run();
    }
  }
};

}  // namespace rankpin::attention
