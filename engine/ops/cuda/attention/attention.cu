#include "engine/ops/cuda/attention/attention.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/cuda/shared_memory.h"
#include "engine/ops/cuda/attention/decode.cuh"
#include "engine/ops/cuda/kernels.h"
#include "engine/ops/cuda/ops.h"

namespace outrider {
namespace {

// As many as a multiprocessor has shared memory for. Each warp of a span reads all its keys.
constexpr int kResidentFp8Warps = 6;
constexpr int kMaxFp8WarpsToASpan = 2;
constexpr int kMaxSplitRows = 256;
constexpr size_t kMaxPartialsBytes = size_t{256} << 20;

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
              .uses_pdl = true},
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
  const auto shared_bytes = [&](int q_tiles) {
    return ring_stages(head_dim, q_tiles, has_warpgroups_) *
               kv_tile_bytes(head_dim, has_warpgroups_) +
           exchange_bytes(head_dim, has_warpgroups_);
  };
  const bool two_fit = head_parts(head_dim) == 1 && shared_bytes(2) <= max_shared_bytes();
  const int q_tiles = span_queries > kWarpgroupQueries && two_fit ? 2 : 1;
  const SegmentRule segments(args.kv.heads);
  const AttentionPlan plan{
      .args = args,
      .query_heads = query_heads,
      .group = group,
      .blocks_per_span = ceil_div(span_queries, q_tiles * kWarpgroupQueries),
      .scale = std::numbers::log2e_v<float> /
               (args.scale != 0 ? 1 / args.scale : std::sqrt(static_cast<float>(head_dim))),
      .segments = segments,
      .partials = partials_.data(),
      .max_segments = segments.max_segments(max_positions_)};
  if (run_by_warps(plan)) return;

  const int blocks = args.batch.span_count * plan.blocks_per_span * args.kv.heads;
  const int warpgroups = q_tiles * head_parts(head_dim);
  const int splits = count_splits(plan, blocks, kResidentWarpgroups / warpgroups);
  const bool prefills =
      splits == 1 && q_tiles == 2 && has_warpgroups_ && has_prefill_kernel(head_dim);
  if (prefills) {
    launch_prefill_attention(device_, plan);
  } else {
    const LaunchShape shape{.grid = dim3(blocks, splits),
                            .block = warpgroups * kWarpgroupThreads,
                            .shared_bytes = static_cast<size_t>(shared_bytes(q_tiles)),
                            .uses_pdl = true};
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
