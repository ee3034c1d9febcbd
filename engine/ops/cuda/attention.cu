#include "engine/ops/cuda/attention.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/cuda/launch.cuh"
#include "core/cuda/shared_memory.h"
#include "core/cuda/warp.cuh"
#include "engine/ops/cuda/attention_fp8_warp.cuh"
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
// As many as a multiprocessor has shared memory for. Each warp of a span reads all its keys.
constexpr int kResidentFp8Warps = 6;
constexpr int kMaxFp8WarpsToASpan = 2;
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

template <int kHeadDim, bool kFp8>
__device__ void only_copy(KvRing<kHeadDim, kFp8>& ring) {
  for (int position = ring.positions().begin; position < ring.positions().end;
       position += tile_keys(kHeadDim)) {
    ring.await_tile();
    ring.copy_tile();
  }
}

// Gives `finish` the segments as they close, but returns the last. A second team awaits each tile
// half a turn early, so that one works on the softmax while the other has the tensor cores. Both
// finish a segment between the same two barriers, so neither waits for the other to.
template <class T, int kHeadDim, class Ring, class Finish>
__device__ SoftmaxStatistics attend(ValueSums<kHeadDim>& sums, Ring& ring, const QueryBlock& block,
                                    const LaneQueries<kHeadDim>& queries,
                                    typename LaneQueries<kHeadDim>::Fragments& fragments,
                                    float scale, bool lags, float4* exchange,
                                    const Finish& finish) {
  constexpr int kTileKeys = tile_keys(kHeadDim);
  ring.await_tile();
  if (lags) ring.copy_tile();
  const Range keys = ring.positions();
  SoftmaxStatistics running;
  auto tile = ring.first();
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
    if (!is_last && block.any_segment_starts(next))
      finish(queries.close(running, next, false), next);
  }
  return queries.close(running, keys.end, true);
}

// For FP8 KV. The dtype is tested as the kernel runs: if it always converted, CUDA 13.0's assembler
// would give the registers of a 64-wide head's queries to the softmax weights too.
template <int kSteps>
__device__ void convert_to_float16(uint32_t (&fragments)[kSteps][4], DType dtype) {
  if (dtype == DType::kFloat16) return;
#pragma unroll
  for (int i = 0; i < 4 * kSteps; ++i) {
    fragments[i / 4][i % 4] = converted_pair<__half, __nv_bfloat16>(fragments[i / 4][i % 4]);
  }
}

// Grid: (QueryBlocks x KV heads, splits).
template <class T, int kHeadDim, bool kFp8, bool kSplit>
__global__ void __launch_bounds__(kMaxThreads)
    attention_kernel(const __grid_constant__ AttentionPlan plan) {
  using Operand = AttentionOperand<T, kFp8>;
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
  KvRing<kHeadDim, kFp8> ring(shared_address(memory), kHasParts ? warp / kWarpgroupWarps : 0,
                              stages, plan.args.kv, {block.slot, block.kv_head, keys, policy});
  if (kSplit) ring.prefetch();
  using Total = SoftmaxTotal<kHeadDim, kSplit || kHeadDim <= 128 ? kPartColumns<kHeadDim> / 8 : 0>;
  typename Total::Storage storage;
  Total total(queries.before_keys(), storage);
  await_inputs();
  typename LaneQueries<kHeadDim>::Fragments fragments;
  queries.load(fragments);
  ring.start();
  if (kFp8) convert_to_float16(fragments, plan.args.queries.dtype);
  const int span_queries = block.span.rows * plan.group;
  if ((kAttendsByWarpgroup<kHeadDim> ? team_query : warp_query) >= span_queries) {
    return only_copy(ring);
  }
  ValueSums<kHeadDim> sums = {};
  const SoftmaxStatistics last =
      attend<Operand>(sums, ring, block, queries, fragments, plan.scale, team > 0,
                      reinterpret_cast<float4*>(memory + stages * kv_tile_bytes(kHeadDim)),
                      [&](const SoftmaxStatistics& closed, int end) {
                        if (kSplit) {
                          queries.store_partials(closed, sums, end, false);
                        } else if (kHeadDim <= 128 || warp_query < span_queries) {
                          total.fold(closed, sums);
                        }
                      });
  if constexpr (kSplit) {
    queries.store_partials(last, sums, keys.end, true);
  } else if (warp_query < span_queries) {
    total.finish(last, sums);
    queries.template make_outputs<T>(fragments, sums);
    queries.store(fragments);
  }
}

constexpr bool has_fp8_warp_kernel(int head_dim) { return head_dim >= 64 && head_dim <= 256; }

// The same grid, with blocks of one warp. It always leaves the segments to the fold kernel.
template <int kHeadDim>
__global__ void __launch_bounds__(kWarpSize, 1)
    fp8_warp_kernel(const __grid_constant__ AttentionPlan plan) {
  release_successor();
  QueryBlock block(plan, kWarpQueries);
  LaneQueries<kHeadDim> queries(plan, block.kv_head, block.first_query);
  if (!block.locate(plan)) return leave_idle();
  queries.locate(block.span);
  const Range keys = split_positions(block.positions(tile_keys(kHeadDim)), block.longest_segment);
  if (keys.begin >= keys.end) return leave_idle();

  extern __shared__ __align__(1024) std::byte memory[];
  const CachePolicy policy =
      plan.blocks_per_span == 1 ? CachePolicy::read_once() : CachePolicy::read_again();
  Fp8WarpRing<kHeadDim> ring(shared_address(memory), plan.args.kv,
                             {block.slot, block.kv_head, keys, policy});
  await_inputs();
  typename LaneQueries<kHeadDim>::Fragments fragments;
  queries.load_fours(fragments);
  ring.copy_tile();
  convert_to_float16(fragments, plan.args.queries.dtype);
  ValueSums<kHeadDim> sums = {};
  const SoftmaxStatistics last =
      attend<__half>(sums, ring, block, queries, fragments, plan.scale, false, nullptr,
                     [&](const SoftmaxStatistics& closed, int end) {
                       queries.template store_partials<true>(closed, sums, end, false);
                     });
  queries.template store_partials<true>(last, sums, keys.end, true);
}

// Partials are float32, so a kernel that splits needs only the operands' type.
template <class T, int kHeadDim, bool kFp8>
auto kernel_for(int splits) {
  return splits > 1 ? attention_kernel<AttentionOperand<T, kFp8>, kHeadDim, kFp8, true>
                    : attention_kernel<T, kHeadDim, kFp8, false>;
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

bool CudaAttention::has_room_for_partials(const AttentionPlan& plan) const {
  return static_cast<size_t>(plan.args.batch.rows) * plan.query_heads * plan.max_segments *
             partial_floats(plan.args.kv.head_dim) <=
         partials_.size();
}

int CudaAttention::count_splits(const AttentionPlan& plan, int blocks, int resident) const {
  const int window = plan.args.window;
  const int keys = window > 0 ? std::min(window, max_positions_) : max_positions_;
  if (!has_room_for_partials(plan)) return 1;
  return std::clamp(resident * device_.multiprocessors() / blocks, 1,
                    plan.segments.max_segments(keys));
}

bool CudaAttention::run_by_warps(AttentionPlan plan) const {
  const AttentionArgs& args = plan.args;
  plan.blocks_per_span = ceil_div(args.batch.max_span_rows * plan.group, kWarpQueries);
  if (!args.kv.is_fp8 || !has_warpgroups_ || !has_fp8_warp_kernel(args.kv.head_dim) ||
      plan.blocks_per_span > kMaxFp8WarpsToASpan || !has_room_for_partials(plan)) {
    return false;
  }
  const int blocks = args.batch.span_count * plan.blocks_per_span * args.kv.heads;
  with_head_type(args.kv, [&]<class T, int kHeadDim>(HeadType<T, kHeadDim>) {
    if constexpr (has_fp8_warp_kernel(kHeadDim)) {
      launch(device_, fp8_warp_kernel<kHeadDim>,
             {.grid = dim3(blocks, count_splits(plan, blocks, kResidentFp8Warps)),
              .block = kWarpSize,
              .shared_bytes = kFp8WarpStages * Fp8Tile<kHeadDim>::kBytes,
              .starts_early = true},
             plan);
    }
  });
  fold(plan);
  return true;
}

void CudaAttention::fold(const AttentionPlan& plan) const {
  const AttentionArgs& args = plan.args;
  launch_attention_fold(device_, plan);
  if (args.out_fp8.present() && !quantizes_heads_of(args.kv.head_dim))
    launch_quantize(device_, {args.out, args.out_fp8});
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
  if (run_by_warps(plan)) return;

  const int blocks = args.batch.span_count * plan.blocks_per_span * args.kv.heads;
  const int warpgroups = teams * head_parts(head_dim);
  const int splits = count_splits(plan, blocks, kResidentWarpgroups / warpgroups);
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
      const auto kernel = args.kv.is_fp8 ? kernel_for<T, kHeadDim, true>(splits)
                                         : kernel_for<T, kHeadDim, false>(splits);
      launch(device_, kernel, shape, plan);
    });
  }
  if (splits > 1) return fold(plan);
  const bool is_quantized = prefills && quantizes_heads_of(head_dim);
  if (args.out_fp8.present() && !is_quantized) launch_quantize(device_, {args.out, args.out_fp8});
}

}  // namespace outrider
