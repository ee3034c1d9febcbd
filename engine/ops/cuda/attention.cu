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

constexpr int kWarpQueries = 16;
constexpr int kWarpgroupQueries = kWarpgroupWarps * kWarpQueries;
// As many as a multiprocessor has registers for, in one block or in two.
constexpr int kResidentWarpgroups = 2;
constexpr int kMaxThreads = kResidentWarpgroups * kWarpgroupThreads;
constexpr int kMaxSplitRows = 256;
constexpr size_t kMaxPartialsBytes = size_t{256} << 20;

// A second warpgroup lags, and so holds on to one more tile.
__host__ __device__ constexpr int ring_stages(int warpgroups) { return kTilesAhead + warpgroups; }

// This block's share of the positions: whole segments, as many keys as the others.
__device__ Range split_positions(Range all) {
  const int unit = segment_length_at(all.end - 1);
  const int first = all.begin & -unit;
  const int share = round_up<int>(ceil_div<int>(all.end - first, gridDim.y), unit);
  const int begin = first + blockIdx.y * share;
  return {max(all.begin, begin), min(all.end, begin + share)};
}

// The widest head leaves no registers for the sum of its segments. A pointer that the compiler
// cannot follow keeps that in local memory, which is touched once for each segment.
template <int kHeadDim>
__device__ Softmax<kHeadDim>& placed(Softmax<kHeadDim>& total) {
  Softmax<kHeadDim>* pointer = &total;
  if constexpr (kHeadDim > 128) asm volatile("" : "+l"(pointer));
  return *pointer;
}

template <int kHeadDim>
__device__ void only_copy(KvRing<kHeadDim>& ring) {
  for (int position = ring.positions().begin; position < ring.positions().end;
       position += tile_keys(kHeadDim)) {
    ring.await_tile();
    ring.copy_tile();
  }
}

// Gives `finish` each segment's number and softmax. A second warpgroup awaits each tile half a
// turn early, so that one works on the softmax while the other has the tensor cores. Both
// finish a segment between the same two barriers, so neither waits for the other to.
template <class T, int kHeadDim, class Finish>
__device__ void attend(KvRing<kHeadDim>& ring, LaneQueries<kHeadDim>& queries, float scale,
                       int last_window_start, bool lags, const Finish& finish) {
  constexpr int kTileKeys = tile_keys(kHeadDim);
  ring.await_tile();
  if (lags) ring.copy_tile();
  const Range keys = ring.positions();
  Softmax<kHeadDim> segment;
  KvTile<kHeadDim> tile = ring.first();
  for (int position = keys.begin; position < keys.end; position += kTileKeys) {
    const bool continues = !starts_segment(position) && position > keys.begin;
    const bool is_last = position + kTileKeys >= keys.end;
    Scores<kHeadDim> scores;
    multiply_keys<T>(scores, queries.fragments, tile, [&] {
      if (!lags) ring.copy_tile();
    });
    mask(scores, position, queries.positions);
    if (position < last_window_start) queries.mask_windows(scores, position);
    segment.weigh(scores, scale, continues);
    if (lags && !is_last) ring.await_tile();
    multiply_values<T>(segment.values, continues, scores, tile, [&] {
      if (lags) ring.copy_tile();
    });
    if (!lags && !is_last) ring.await_tile();
    tile = ring.after(tile);
    if (!is_last && !starts_segment(position + kTileKeys)) continue;
    segment.gather_sums();
    finish(segment_of(position), segment);
    segment.restart();
  }
}

// A block without work makes room at once for the GEMM that follows. Only one has to wait, so that
// the kernel ends after the one before it.
__device__ void leave_idle() {
  if (blockIdx.x == 0 && blockIdx.y == 0) await_inputs();
}

// Grid: (blocks of queries x KV heads, splits). A block is one warpgroup, or two that share the
// tiles.
template <class T, int kHeadDim, bool kSplit>
__global__ void __launch_bounds__(kMaxThreads)
    attention_kernel(const __grid_constant__ AttentionPlan plan) {
  release_successor();
  const Batch& batch = plan.args.batch;
  const int warpgroups = blockDim.x / kWarpgroupThreads;
  const int block = blockIdx.x / plan.args.kv.heads;
  const int kv_head = blockIdx.x % plan.args.kv.heads;
  const int first_query = block % plan.blocks_per_span * warpgroups * kWarpgroupQueries;
  const int last_row = (first_query + warpgroups * kWarpgroupQueries - 1) / plan.group;
  // In decoding one warp has all the queries. Varying which spreads the work over the schedulers.
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
  const int group_query = first_query + warp / kWarpgroupWarps * kWarpgroupQueries;
  const int warp_query = group_query + (warp + block + kv_head) % kWarpgroupWarps * kWarpQueries;
  LaneQueries<kHeadDim> queries(plan, kv_head, warp_query);

  if (!batch.settled) await_inputs();
  const RowSpan* listed = batch.spans + block / plan.blocks_per_span;
  const RowSpan span{read_early(&listed->first_row), read_early(&listed->rows)};
  const int span_queries = span.rows * plan.group;
  if (first_query >= span_queries) return leave_idle();
  const int slot = read_early(batch.slot + span.first_row);
  const int last = span.first_row + min(last_row, span.rows - 1);
  const Range seen{
      plan.window_start(span.first_row + first_query / plan.group) & -tile_keys(kHeadDim),
      read_early(batch.position + last) + 1};
  const int last_window_start = plan.window_start(last);
  queries.locate(span);
  const Range keys = kSplit ? split_positions(seen) : seen;
  if (keys.begin >= keys.end) return leave_idle();

  extern __shared__ __align__(1024) std::byte memory[];
  const CachePolicy policy = warpgroups == 1 ? CachePolicy::read_once() : CachePolicy::read_again();
  KvRing<kHeadDim> ring(shared_address(memory), ring_stages(warpgroups), plan.args.kv,
                        {slot, kv_head, keys, policy});
  if (kSplit) ring.prefetch();
  await_inputs();
  queries.load();
  ring.start();
  if ((kAttendsByWarpgroup<kHeadDim> ? group_query : warp_query) >= span_queries) {
    return only_copy(ring);
  }
  Softmax<kHeadDim> storage;
  Softmax<kHeadDim>& total = kSplit ? storage : placed(storage);
  attend<T>(ring, queries, plan.scale, last_window_start, warp >= kWarpgroupWarps,
            [&](int number, const Softmax<kHeadDim>& segment) {
              if (kSplit) {
                queries.store_partials(number, segment);
              } else if (kHeadDim <= 128 || warp_query < span_queries) {
                total.fold(segment);
              }
            });
  if constexpr (!kSplit) {
    const Softmax<kHeadDim> whole = total;  // all at once, where it is in memory
    queries.template store_outputs<T>(whole);
  }
}

}  // namespace

void CudaAttention::prepare(int query_heads, int head_dim, int max_positions) {
  ensure(cuda_supports_head_dim(head_dim), "no attention kernel for head_dim ", head_dim);
  max_segments_ = std::max(max_segments_, segment_of(max_positions - 1) + 1);
  const size_t floats =
      std::min(size_t{kMaxSplitRows} * query_heads * max_segments_ * partial_floats(head_dim),
               kMaxPartialsBytes / sizeof(float));
  if (floats > partials_.size()) partials_ = Buffer<float>(device_, floats);
}

void CudaAttention::run(const AttentionArgs& args) const {
  const int head_dim = args.kv.head_dim;
  const int query_heads = args.queries.cols / head_dim;
  const int group = query_heads / args.kv.heads;
  const int span_queries = args.batch.max_span_rows * group;
  const bool two_fit = ring_stages(2) * kv_tile_bytes(head_dim) <= max_shared_bytes();
  const int warpgroups = span_queries > kWarpgroupQueries && two_fit ? 2 : 1;
  const AttentionPlan plan{
      .args = args,
      .query_heads = query_heads,
      .group = group,
      .blocks_per_span = ceil_div(span_queries, warpgroups * kWarpgroupQueries),
      .scale = std::numbers::log2e_v<float> /
               (args.scale != 0 ? 1 / args.scale : std::sqrt(static_cast<float>(head_dim))),
      .partials = partials_.data(),
      .max_segments = max_segments_};

  const int blocks = args.batch.span_count * plan.blocks_per_span * args.kv.heads;
  const size_t split_floats =
      static_cast<size_t>(args.batch.rows) * query_heads * max_segments_ * partial_floats(head_dim);
  const int resident = kResidentWarpgroups * device_.multiprocessors() / warpgroups;
  const int splits =
      split_floats <= partials_.size() ? std::clamp(resident / blocks, 1, max_segments_) : 1;
  const LaunchShape shape{
      .grid = dim3(blocks, splits),
      .block = warpgroups * kWarpgroupThreads,
      .shared_bytes = static_cast<size_t>(ring_stages(warpgroups) * kv_tile_bytes(head_dim)),
      .starts_early = true};
  with_head_type(args.kv, [&]<class T, int kHeadDim>(HeadType<T, kHeadDim>) {
    launch(device_,
           splits > 1 ? attention_kernel<T, kHeadDim, true> : attention_kernel<T, kHeadDim, false>,
           shape, plan);
  });
  if (splits > 1) launch_attention_fold(device_, plan);
  const bool fold_quantizes = splits > 1 && head_dim >= kFp8Group;
  if (args.out_fp8.present() && !fold_quantizes) launch_quantize(device_, {args.out, args.out_fp8});
}

}  // namespace outrider
