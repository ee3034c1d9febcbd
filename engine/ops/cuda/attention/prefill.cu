// Hopper's attention for many queries, with the bits of decode.cuh. One warpgroup feeds a ring of
// tiles through the copy engine, and two attend with 64 queries each. The tensor cores should never
// wait for a softmax, so each of the two weighs a tile's scores while its matmul with the values
// of the tile before still runs, and the two take turns to start their matmuls.

#include "core/cuda/launch.cuh"
#include "engine/ops/cuda/attention/prefill_loader.cuh"
#include "engine/ops/cuda/gemm/wgmma.cuh"
#include "engine/ops/cuda/named_barrier.cuh"

// For other GPUs the kernel is empty, and nothing calls its parts.
#pragma nv_diag_suppress declared_but_not_referenced

namespace outrider {
namespace {

constexpr int kAttendingWarpgroups = 2;
constexpr int kAttendingThreads = kAttendingWarpgroups * kWarpgroupThreads;
constexpr int kThreads = kAttendingThreads + kWarpgroupThreads;
// Named barriers, each the first of one for each warpgroup.
constexpr int kTurnBarrier = 1;
constexpr int kOwnBarrier = kTurnBarrier + kAttendingWarpgroups;

// One warpgroup's work.
template <class T, int kHeadDim, bool kFp8>
class WarpgroupAttention {
 public:
  __device__ WarpgroupAttention(const AttentionPlan& plan, const QueryBlock& block, int warp,
                                bool takes_turns, HeadTile<kHeadDim> own, TileStage<kHeadDim> ring)
      : plan_(plan),
        block_(block),
        warpgroup_(warp / kWarpgroupWarps),
        first_row_(warp % kWarpgroupWarps * kWarpQueries),
        takes_turns_(takes_turns),
        own_(own),
        ring_(ring),
        queries_(plan, block.kv_head, block.first_query + warp * kWarpQueries) {}

  __device__ void run() {
    queries_.locate(block_.span);
    typename Total::Storage storage;
    Total total(queries_.before_keys(), storage);
    await_inputs();
    load_queries();
    const Range keys = block_.positions(kHeadTileRows);
    if (warpgroup_ == 1) pass_turn();
    first_tile(keys.begin);
    int position = keys.begin + kHeadTileRows;
#pragma unroll 1
    while (position < keys.end) {
      const int plain_end = block_.plain_until(position) & -kHeadTileRows;
#pragma unroll 1
      for (; position < plain_end; position += kHeadTileRows) next_tile<true>(position, total);
      if (position >= keys.end) break;
      next_tile<false>(position, total);
      position += kHeadTileRows;
    }
    last_values(position - kHeadTileRows, keys.end);
    total.finish(queries_.close(running_, position, true), sums_);
    if (warpgroup_ == 0) await_turn();  // the last that the other passed
    store_outputs();
  }

 private:
  using Operand = AttentionOperand<T, kFp8>;
  using Queries = LaneQueries<kHeadDim>;
  static constexpr int kChunks = kHeadDim / 8;
  // A wide head's tile is two steps of the softmax, and its queries stay in shared memory.
  static constexpr int kSteps = kHeadTileRows / tile_keys(kHeadDim);
  static constexpr int kStepGroups = tile_keys(kHeadDim) / 8;
  static constexpr bool kHoldsQueries = kHeadDim <= 128;
  using Total = SoftmaxTotal<kHeadDim, kHeadDim <= 128 ? kChunks : 0>;

  __device__ static int lane() { return threadIdx.x % kWarpSize; }

  __device__ void await_turn() const {
    if (takes_turns_) await_threads(kTurnBarrier + warpgroup_, kAttendingThreads);
  }
  __device__ void pass_turn() const {
    if (takes_turns_) pass_barrier(kTurnBarrier + 1 - warpgroup_, kAttendingThreads);
  }
  __device__ void publish() const {
    publish_to_warpgroups();
    await_threads(kOwnBarrier + warpgroup_, kWarpgroupThreads);
  }

  // Calls body(a query's index or -1, a chunk of it, its address in own_), for all of the warp's.
  // Neighbouring lanes get neighbouring chunks.
  template <class Body>
  __device__ void for_each_chunk(const Body& body) const {
#pragma unroll
    for (int first = 0; first < kWarpQueries; first += kWarpSize / kChunks) {
      const int query = first + lane() / kChunks;
      body(queries_.index_in_warp(first / 8, query % 8), lane() % kChunks,
           own_.at(first_row_ + query, lane() % kChunks));
    }
  }

  // For load_matrices() and store_matrices().
  __device__ uint32_t fragment_address(int step) const {
    return own_.at(first_row_ + lane() % 16, 2 * step + lane() / 16);
  }

  __device__ void load_queries() {
    const auto* all = static_cast<const Pack<T>*>(plan_.args.queries.data);
    for_each_chunk([&](int index, int chunk, uint32_t address) {
      copy_chunk(address, all + int64_t{max(index, 0)} * kChunks + chunk, index >= 0);
    });
    commit_copies();
    await_copies<0>();
    if constexpr (!std::is_same_v<Operand, T>) {
      for_each_chunk([&](int, int, uint32_t address) {
        constexpr auto convert = converted_pair<Operand, T>;
        const auto [x, y, z, w] = *chunk_at<uint4>(address);
        *chunk_at<uint4>(address) = {convert(x), convert(y), convert(z), convert(w)};
      });
    }
    if constexpr (kHoldsQueries) {
      __syncwarp();
#pragma unroll
      for (int step = 0; step < kChunks / 2; ++step) {
        load_matrices(fragments_[step], fragment_address(step));
      }
    } else {
      publish();
    }
  }

  __device__ void start_scores(HeadTile<kHeadDim> keys) {
    pin(scores_);
    open_wgmmas();
#pragma unroll
    for (int step = 0; step < kChunks / 2; ++step) {
      const uint64_t operand = keys.operand(0, 2 * step);
      if constexpr (kHoldsQueries) {
        start_warpgroup_product<Operand, false>(scores_, fragments_[step], operand, step > 0);
      } else {
        start_wgmma<Operand>(scores_, own_.operand(0, 2 * step), operand, step > 0);
      }
    }
    commit_wgmmas();
  }

  // For one step of the softmax.
  __device__ void start_values(HeadTile<kHeadDim> values, int step, bool continues) {
    pin(sums_);
    pin(weights_);
    open_wgmmas();
#pragma unroll
    for (int i = step * kStepGroups / 2; i < (step + 1) * kStepGroups / 2; ++i) {
      const bool adds = continues || i > 0;
      if constexpr (kHeadDim == 64) {
        start_warpgroup_product<Operand, true>(sums_, weights_[i], values.operand(16 * i, 0), adds);
      } else {
#pragma unroll
        for (int chunk = 0; chunk < kChunks; chunk += 16) {
          start_values_product<Operand>(sums_ + chunk, weights_[i], values.operand(16 * i, chunk),
                                        adds);
        }
      }
    }
    commit_wgmmas();
  }

  __device__ void await_values() {
    await_wgmmas<0>();
    pin(sums_);
    pin(weights_);
  }

  // Awaits the matmul with the values, and then rescales. The branch seems to depend on the newest
  // weights, though no sum is negative. Otherwise the assembler moves the wait ahead of the
  // exponentials that should overlap the matmul.
  __device__ void await_values(const Decay& decay) {
    if (__any_sync(kAllLanes, decay.is_needed || running_.sum[0] + running_.sum[1] < 0)) {
      await_values();
      decay.apply(sums_);
    }
    await_values();
  }

  __device__ void start_second_step(HeadTile<kHeadDim> values) {
    await_values(second_decay_);
    start_values(values, 1, true);
  }

  __device__ Decay weigh(int step) {
    return running_.weigh<kStepGroups>(scores_ + step * kStepGroups, plan_.scale);
  }

  __device__ void mask(int position) {
    if (block_.needs_mask(position, kHeadTileRows)) queries_.mask(scores_, position);
  }

  // Whether the values of the tile at this position add to sums_.
  __device__ bool continues(int position) const {
    return position > block_.seen_by_any.first && !block_.every_segment_starts(position);
  }

  __device__ void first_tile(int position) {
    const TileStage<kHeadDim> keys = ring_.take();
    keys.await();
    start_scores(keys.tile());
    await_wgmmas<0>();
    pin(scores_);
    keys.release();
    mask(position);
    weigh(0);
    if constexpr (kSteps > 1) second_decay_ = weigh(1);
    round_to_operand<Operand>(weights_, scores_);
    ring_.await();
  }

  // Weighs the keys from `position` on, and adds the values of the tile before. A warp's own
  // instructions bound the speed, so what can is done while the scores are on their way.
  template <bool kIsPlain>
  __device__ void next_tile(int position, Total& total) {
    const TileStage<kHeadDim> keys = ring_.take();
    const TileStage<kHeadDim> values = ring_.take();
    await_turn();
    start_scores(keys.tile());
    values.await();
    start_values(values.tile(), 0, continues(position - kHeadTileRows));
    pass_turn();
    ring_.await();
    const bool closes = !kIsPlain && block_.any_segment_starts(position);
    SoftmaxStatistics closed;
    if (closes) closed = queries_.close(running_, position, false);
    await_wgmmas<1>();
    pin(scores_);
    keys.release();
    if (!kIsPlain) mask(position);
    const Decay decay = weigh(0);
    if constexpr (kSteps > 1) {
      start_second_step(values.tile());
      second_decay_ = weigh(1);
    }
    await_values(kIsPlain ? decay : Decay());
    values.release();
    round_to_operand<Operand>(weights_, scores_);
    if (closes) total.fold(closed, sums_);
    if (!kIsPlain && continues(position)) decay.apply(sums_);
  }

  // The tile's rows from `end` on may hold NaN, which a weight of zero would not hide.
  __device__ void last_values(int position, int end) {
    const int rows = end - position;
    const TileStage<kHeadDim> values = ring_.take();
    if (rows < kHeadTileRows) {
#pragma unroll 1
      for (int i = rows * kChunks + threadIdx.x % kWarpgroupThreads; i < kHeadTileRows * kChunks;
           i += kWarpgroupThreads) {
        *chunk_at<uint4>(values.tile().at(i / kChunks, i % kChunks)) = {};
      }
      publish();
    }
    start_values(values.tile(), 0, continues(position));
    if constexpr (kSteps > 1) start_second_step(values.tile());
    await_values();
  }

  // Through the queries' place in shared memory, so that a lane stores whole chunks.
  __device__ void store_outputs() {
    typename Queries::Fragments outputs;
    queries_.template make_outputs<T>(outputs, sums_);
    if constexpr (!kHoldsQueries) publish();  // no matmul still reads them
#pragma unroll
    for (int step = 0; step < kChunks / 2; ++step) {
      store_matrices(fragment_address(step), outputs[step]);
    }
    __syncwarp();
    const AttentionArgs& args = plan_.args;
    if (quantizes_heads_of(kHeadDim) && args.out_fp8.present()) {
      return for_each_chunk([&](int index, int chunk, uint32_t address) {
        const Pack<T> pack = *chunk_at<Pack<T>>(address);
        const int column = index % plan_.query_heads * kHeadDim + chunk * 8;
        store_fp8(args.out_fp8, args.out.cols, index / plan_.query_heads,
                  index < 0 ? args.out.cols : column, pack.values);
      });
    }
    for_each_chunk([&](int index, int chunk, uint32_t address) {
      if (index < 0) return;
      static_cast<uint4*>(args.out.data)[int64_t{index} * kChunks + chunk] =
          *chunk_at<uint4>(address);
    });
  }

  template <class Chunk>
  __device__ static Chunk* chunk_at(uint32_t address) {
    return static_cast<Chunk*>(__cvta_shared_to_generic(address));
  }

  const AttentionPlan& plan_;
  const QueryBlock& block_;
  int warpgroup_;
  int first_row_;  // the warp's, in own_
  bool takes_turns_;
  HeadTile<kHeadDim> own_;  // the queries, and at last the outputs
  TileStage<kHeadDim> ring_;
  Queries queries_;
  typename Queries::Fragments fragments_;
  float scores_[kHeadTileRows / 8][4] = {};
  uint32_t weights_[kHeadTileRows / 16][4];  // of the tile whose values come next
  Decay second_decay_;                       // due between their two steps
  SoftmaxStatistics running_;
  ValueSums<kHeadDim> sums_ = {};
};

// Grid: QueryBlocks.
template <class T, int kHeadDim, bool kFp8>
__global__ void __launch_bounds__(kThreads, 1)
    prefill_kernel(const __grid_constant__ PrefillPlan plan) {
  if constexpr (kHasWarpgroups) {
    constexpr int kTileBytes = HeadTile<kHeadDim>::kBytes;
    extern __shared__ __align__(1024) std::byte memory[];
    __shared__ TileBarriers<kHeadDim> barriers;
    release_successor();
    QueryBlock block(plan.attention, kAttendingWarpgroups * kWarpgroupQueries,
                     plan.order.number_at(blockIdx.x / plan.attention.args.kv.heads));
    if (!block.locate(plan.attention)) return leave_idle();
    const int attending =
        block.first_query + kWarpgroupQueries < block.span.rows * plan.attention.group ? 2 : 1;
    if (threadIdx.x < kHeadTileStages<kHeadDim>) {
      barriers.filled[threadIdx.x].initialise(kHeadTilePages);
      barriers.drained[threadIdx.x].initialise(attending * kWarpgroupWarps);
      publish_to_warpgroups();
    }
    __syncthreads();
    const int warp = uniform(threadIdx.x / kWarpSize);
    const int warpgroup = warp / kWarpgroupWarps;
    const uint32_t tiles = uniform(shared_address(memory));
    const TileStage<kHeadDim> ring{
        HeadTile<kHeadDim>::at_address(tiles + kAttendingWarpgroups * kTileBytes),
        static_cast<TileBarriers<kHeadDim>*>(
            __cvta_shared_to_generic(uniform(shared_address(&barriers))))};
    if (warpgroup == kAttendingWarpgroups) {
      static_assert(kHeadTilePages == kWarpgroupWarps);
      asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kFp8 ? 40 : 24));
      if constexpr (kFp8) {
        load_fp8_pages(plan.attention.args.kv, block, warp % kWarpgroupWarps, ring);
      } else if (is_elected()) {
        load_pages(plan, block, warp % kWarpgroupWarps, ring);
      }
    } else {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kFp8 ? 232 : 240));
      if (warpgroup >= attending) return;
      WarpgroupAttention<T, kHeadDim, kFp8>(
          plan.attention, block, warp, attending > 1,
          HeadTile<kHeadDim>::at_address(tiles + warpgroup * kTileBytes), ring)
          .run();
    }
  }
}

}  // namespace

void launch_prefill_attention(CudaDevice& device, const AttentionPlan& attention) {
  const KvLayer& kv = attention.args.kv;
  const BlockOrder order(attention, kAttendingWarpgroups * kWarpgroupQueries);
  const PrefillPlan plan{make_row_group_tensor_map(kv.keys, kv.head_dim, kPageTokens),
                         make_row_group_tensor_map(kv.values, kv.head_dim, kPageTokens), attention,
                         order};
  const int blocks = order.size() * kv.heads;
  with_head_type(kv, [&]<class T, int kHeadDim>(HeadType<T, kHeadDim>) {
    if constexpr (has_prefill_kernel(kHeadDim)) {
      constexpr int kTiles = kAttendingWarpgroups + kHeadTileStages<kHeadDim>;
      launch(device,
             kv.is_fp8 ? prefill_kernel<T, kHeadDim, true> : prefill_kernel<T, kHeadDim, false>,
             {.grid = blocks,
              .block = kThreads,
              .shared_bytes = kTiles * HeadTile<kHeadDim>::kBytes,
              .uses_pdl = true},
             plan);
    }
  });
}

}  // namespace outrider
