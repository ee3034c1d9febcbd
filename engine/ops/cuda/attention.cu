#include "engine/ops/cuda/attention.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/cuda/launch.cuh"
#include "core/cuda/shared_memory.h"
#include "core/cuda/warp.cuh"
#include "engine/ops/cuda/attention_plan.cuh"
#include "engine/ops/cuda/attention_products.cuh"
#include "engine/ops/cuda/attention_queries.cuh"
#include "engine/ops/cuda/kernels.h"
#include "engine/ops/cuda/ops.h"

namespace outrider {
namespace {

// As many as a multiprocessor has registers for, in one block or in two.
constexpr int kResidentWarpgroups = 2;
constexpr int kMaxThreads = kResidentWarpgroups * kWarpgroupThreads;
constexpr int kMaxSplitRows = 256;
constexpr size_t kMaxPartialsBytes = size_t{256} << 20;

// A block has one or two teams, each with a warpgroup's queries and a warpgroup for each part of
// the head. A second team lags, and so holds on to one more tile.
__host__ __device__ constexpr int ring_stages(int head_dim, int teams,
                                              bool has_warpgroups = kHasWarpgroups) {
  return tiles_ahead(head_dim, has_warpgroups) + teams;
}

// This block's share of the positions: whole segments, as many keys as the others.
__device__ Range split_positions(Range all, int unit) {
  const int first = all.begin & -unit;
  const int share = (ceil_div<int>(all.end - first, gridDim.y) + unit - 1) & -unit;
  const int begin = first + blockIdx.y * share;
  return {max(all.begin, begin), min(all.end, begin + share)};
}

template <int kHeadDim>
__device__ void only_copy(KvRing<kHeadDim>& ring) {
  for (int position = ring.positions().begin; position < ring.positions().end;
       position += tile_keys(kHeadDim)) {
    ring.await_tile();
    ring.copy_tile();
  }
}

// Gives `finish` the segments as they close. A second team awaits each tile half a turn early, so
// that one works on the softmax while the other has the tensor cores. Both finish a segment between
// the same two barriers, so neither waits for the other to.
template <class T, int kHeadDim, class Finish>
__device__ void attend(KvRing<kHeadDim>& ring, const QueryBlock& block,
                       const LaneQueries<kHeadDim>& queries,
                       typename LaneQueries<kHeadDim>::Fragments& fragments, float scale, bool lags,
                       float4* exchange, const Finish& finish) {
  constexpr int kTileKeys = tile_keys(kHeadDim);
  ring.await_tile();
  if (lags) ring.copy_tile();
  const Range keys = ring.positions();
  SoftmaxStatistics running;
  ValueSums<kHeadDim> sums = {};
  KvTile<kHeadDim> tile = ring.first();
  for (int position = keys.begin; position < keys.end; position += kTileKeys) {
    const bool continues = !block.every_segment_starts(position) && position > keys.begin;
    const int next = position + kTileKeys;
    const bool is_last = next >= keys.end;
    Scores<kHeadDim> scores;
    multiply_keys<T>(scores, fragments, tile, [&] {
      if (!lags) ring.copy_tile();
    });
    if constexpr (head_parts(kHeadDim) > 1) add_other_part(scores, exchange);
    if (block.needs_mask(position, kTileKeys)) queries.mask(scores, position);
    const Decay decay = running.weigh<kTileKeys / 8>(scores, scale);
    if (continues) decay.apply(sums);
    if (lags && !is_last) ring.await_tile();
    multiply_values<T>(sums, continues, scores, tile, [&] {
      if (lags) ring.copy_tile();
    });
    if (!lags && !is_last) ring.await_tile();
    tile = ring.after(tile);
    if (is_last || block.any_segment_starts(next)) {
      finish(queries.close(running, next, is_last), sums, next, is_last);
    }
  }
}

// Grid: (QueryBlocks, splits).
template <class T, int kHeadDim, bool kSplit>
__global__ void __launch_bounds__(kMaxThreads)
    attention_kernel(const __grid_constant__ AttentionPlan plan) {
  constexpr bool kHasParts = head_parts(kHeadDim) > 1;
  release_successor();
  const int teams = kHasParts ? 1 : blockDim.x / kWarpgroupThreads;
  QueryBlock block(plan, teams * kWarpgroupQueries);
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
  const int team = kHasParts ? 0 : warp / kWarpgroupWarps;
  const int team_query = block.first_query + team * kWarpgroupQueries;
  // In decoding one warp has all the queries. Varying which spreads the work over the schedulers.
  const int warp_query =
      team_query + (warp + block.number + block.kv_head) % kWarpgroupWarps * kWarpQueries;
  LaneQueries<kHeadDim> queries(plan, block.kv_head, warp_query);

  if (!block.locate(plan)) return leave_idle();
  queries.locate(block.span);
  const Range seen = block.positions(tile_keys(kHeadDim));
  const Range keys = kSplit ? split_positions(seen, block.longest_segment) : seen;
  if (keys.begin >= keys.end) return leave_idle();

  extern __shared__ __align__(1024) std::byte memory[];
  const int stages = ring_stages(kHeadDim, teams);
  const CachePolicy policy = teams == 1 && plan.blocks_per_span == 1 ? CachePolicy::read_once()
                                                                     : CachePolicy::read_again();
  KvRing<kHeadDim> ring(shared_address(memory), kHasParts ? warp / kWarpgroupWarps : 0, stages,
                        plan.args.kv, {block.slot, block.kv_head, keys, policy});
  if (kSplit) ring.prefetch();
  SoftmaxTotal<kHeadDim> storage{queries.before_keys()};
  SoftmaxTotal<kHeadDim>& total = kSplit ? storage : storage.placed();
  await_inputs();
  typename LaneQueries<kHeadDim>::Fragments fragments;
  queries.load(fragments);
  ring.start();
  const int span_queries = block.span.rows * plan.group;
  if ((kAttendsByWarpgroup<kHeadDim> ? team_query : warp_query) >= span_queries) {
    return only_copy(ring);
  }
  attend<T>(
      ring, block, queries, fragments, plan.scale, team > 0,
      reinterpret_cast<float4*>(memory + stages * kv_tile_bytes(kHeadDim)),
      [&](const SoftmaxStatistics& closed, const ValueSums<kHeadDim>& sums, int end, bool is_last) {
        if (kSplit) {
          queries.store_partials(closed, sums, end, is_last);
        } else if (!total.kIsInMemory || warp_query < span_queries) {
          total.fold(closed, sums);
        }
      });
  if (!kSplit && warp_query < span_queries) {
    queries.template make_outputs<T>(fragments, total);
    queries.store(fragments);
  }
}

}  // namespace

CudaAttention::CudaAttention(CudaDevice& device)
    : device_(device), has_warpgroups_(has_tiled_linear()) {}

void CudaAttention::prepare(int query_heads, int head_dim, int max_positions) {
  ensure(cuda_supports_head_dim(head_dim), "no attention kernel for head_dim ", head_dim);
  max_positions_ = std::max(max_positions_, max_positions);
  const int max_segments = SegmentRule(1).max_segments(max_positions_);
  const size_t floats =
      std::min(size_t{kMaxSplitRows} * query_heads * max_segments * partial_floats(head_dim),
               kMaxPartialsBytes / sizeof(float));
  if (floats > partials_.size()) partials_ = Buffer<float>(device_, floats);
}

int CudaAttention::count_splits(const AttentionPlan& plan, int blocks, int warpgroups) const {
  const AttentionArgs& args = plan.args;
  const size_t floats = static_cast<size_t>(args.batch.rows) * plan.query_heads *
                        plan.max_segments * partial_floats(args.kv.head_dim);
  const int keys = args.window > 0 ? std::min(args.window, max_positions_) : max_positions_;
  if (floats > partials_.size()) return 1;
  const int resident = kResidentWarpgroups * device_.multiprocessors() / warpgroups;
  return std::clamp(resident / blocks, 1, plan.segments.max_segments(keys));
}

void CudaAttention::run(const AttentionArgs& args) const {
  ensure(args.window == 0 || args.window_position != nullptr,
         "attention: a window needs its positions");
  const int head_dim = args.kv.head_dim;
  const int query_heads = args.queries.cols / head_dim;
  const int group = query_heads / args.kv.heads;
  const int span_queries = args.batch.max_span_rows * group;
  const auto shared_bytes = [&](int teams) {
    return ring_stages(head_dim, teams, has_warpgroups_) *
               kv_tile_bytes(head_dim, has_warpgroups_) +
           exchange_bytes(head_dim, has_warpgroups_);
  };
  const bool two_fit = head_parts(head_dim) == 1 && shared_bytes(2) <= max_shared_bytes();
  const int teams = span_queries > kWarpgroupQueries && two_fit ? 2 : 1;
  const SegmentRule segments(args.kv.heads);
  const AttentionPlan plan{
      .args = args,
      .query_heads = query_heads,
      .group = group,
      .blocks_per_span = ceil_div(span_queries, teams * kWarpgroupQueries),
      .scale = std::numbers::log2e_v<float> /
               (args.scale != 0 ? 1 / args.scale : std::sqrt(static_cast<float>(head_dim))),
      .segments = segments,
      .partials = partials_.data(),
      .max_segments = segments.max_segments(max_positions_)};

  const int blocks = args.batch.span_count * plan.blocks_per_span * args.kv.heads;
  const int warpgroups = teams * head_parts(head_dim);
  const int splits = count_splits(plan, blocks, warpgroups);
  const bool prefills =
      splits == 1 && teams == 2 && has_warpgroups_ && has_prefill_kernel(head_dim);
  if (prefills) {
    launch_prefill_attention(device_, plan);
  } else {
    const LaunchShape shape{.grid = dim3(blocks, splits),
                            .block = warpgroups * kWarpgroupThreads,
                            .shared_bytes = static_cast<size_t>(shared_bytes(teams)),
                            .starts_early = true};
    with_head_type(args.kv, [&]<class T, int kHeadDim>(HeadType<T, kHeadDim>) {
      launch(
          device_,
          splits > 1 ? attention_kernel<T, kHeadDim, true> : attention_kernel<T, kHeadDim, false>,
          shape, plan);
    });
  }
  if (splits > 1) launch_attention_fold(device_, plan);
  const bool is_quantized = (prefills || splits > 1) && quantizes_heads_of(head_dim);
  if (args.out_fp8.present() && !is_quantized) launch_quantize(device_, {args.out, args.out_fp8});
}

}  // namespace outrider
