#include "engine/ops/cuda/attention.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/cuda/launch.cuh"
#include "engine/ops/cuda/attention_math.cuh"
#include "engine/ops/cuda/ops.h"

namespace outrider {
namespace {

constexpr int kWarps = kTileKeys / kPageTokens;  // each copies one page of a tile
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kBlockQueries = kWarps * 16;
constexpr int kStages = 3;
constexpr int kBlocksPerMultiprocessor = 2;
constexpr int kMaxSplitRows = 256;
constexpr size_t kMaxPartialsBytes = size_t{256} << 20;

// A segment's result for one query: head_dim values, the maximum, the sum, and padding.
__host__ __device__ constexpr int partial_floats(int head_dim) { return head_dim + 4; }

// A query is one head of one row. A span's queries for one KV head are numbered row by row.
struct Problem {
  AttentionArgs args;
  int query_heads;
  int group;  // query heads to a KV head
  int blocks_per_span;
  float scale;
  float* partials;  // [rows, query_heads, max_segments, partial_floats]
  int max_segments;

  __device__ float* partial(int64_t query_index, int segment) const {
    return partials + (query_index * max_segments + segment) * partial_floats(args.kv.head_dim);
  }
};

// Walks the tiles of segments first, first + stride, and so on.
struct TileWalk {
  int segment;
  int stride;
  int position = segment_start(segment);

  __device__ bool ends_segment() const {
    return position + kTileKeys == segment_start(segment + 1);
  }
  __device__ void advance() {
    if (ends_segment()) {
      segment += stride;
      position = segment_start(segment);
    } else {
      position += kTileKeys;
    }
  }
};

// Positions past `last_position` arrive as zeros, whatever their page holds.
template <int kHeadDim>
__device__ void copy_kv_tile(const KvTile& tile, const KvLayer& kv, int slot, int head,
                             int last_position) {
  constexpr int kChunks = kHeadDim / 8;
  const int first_key = threadIdx.x / kWarpSize * kPageTokens;
  const int real_keys = last_position + 1 - (tile.first_position + first_key);
  const int64_t page = real_keys > 0 ? kv.offset(slot, tile.first_position + first_key, head) : 0;
#pragma unroll
  for (int turn = 0; turn < kPageTokens * kChunks / kWarpSize; ++turn) {
    const int index = turn * kWarpSize + threadIdx.x % kWarpSize;
    const bool real = index / kChunks < real_keys;
    const uint32_t place = swizzled<kChunks>(first_key + index / kChunks, index % kChunks);
    copy_chunk(tile.keys + place, static_cast<uint16_t*>(kv.keys) + page + index * 8, real);
    copy_chunk(tile.values + place, static_cast<uint16_t*>(kv.values) + page + index * 8, real);
  }
}

// `indices` are the lane's two queries, as row * query_heads + head, or -1 past the span's end.
template <int kHeadDim>
__device__ void store_partials(const Problem& problem, const int (&indices)[2], int segment,
                               const Softmax<kHeadDim>& softmax) {
#pragma unroll
  for (int query = 0; query < 2; ++query) {
    if (indices[query] < 0) continue;
    auto* pairs = reinterpret_cast<float2*>(problem.partial(indices[query], segment));
#pragma unroll
    for (int chunk = 0; chunk < kHeadDim / 8; ++chunk) {
      pairs[chunk * 4 + threadIdx.x % 4] = {softmax.values[chunk][2 * query],
                                            softmax.values[chunk][2 * query + 1]};
    }
    if (threadIdx.x % 4 == 0) pairs[kHeadDim / 2] = {softmax.maximum[query], softmax.sum[query]};
  }
}

template <class T, int kHeadDim>
__device__ void store_outputs(const Problem& problem, const int (&indices)[2],
                              const Softmax<kHeadDim>& softmax) {
#pragma unroll
  for (int query = 0; query < 2; ++query) {
    if (indices[query] < 0) continue;
    auto* pairs =
        static_cast<uint32_t*>(problem.args.out.data) + int64_t{indices[query]} * kHeadDim / 2;
    const float scale = __frcp_rn(softmax.sum[query]);
#pragma unroll
    for (int chunk = 0; chunk < kHeadDim / 8; ++chunk) {
      pairs[chunk * 4 + threadIdx.x % 4] = pack_pair<T>(
          softmax.values[chunk][2 * query] * scale, softmax.values[chunk][2 * query + 1] * scale);
    }
  }
}

template <class T, int kHeadDim>
__device__ void load_queries(const Problem& problem, const int (&indices)[2],
                             Queries<T, kHeadDim>& queries) {
#pragma unroll
  for (int query = 0; query < 2; ++query) {
    const auto* pairs = static_cast<const uint32_t*>(problem.args.queries.data) +
                        int64_t{indices[query]} * kHeadDim / 2;
#pragma unroll
    for (int chunk = 0; chunk < kHeadDim / 8; ++chunk) {
      queries.fragments[chunk / 2][chunk % 2 * 2 + query] =
          indices[query] < 0 ? 0 : pairs[chunk * 4 + threadIdx.x % 4];
    }
  }
}

// Grid: (blocks of queries x KV heads, splits). The last blocks see the most keys, so they go
// first.
template <class T, int kHeadDim, bool kSplit>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    attention_kernel(Problem problem) {
  release_successor();
  await_inputs();
  const Batch& batch = problem.args.batch;
  const int block = (gridDim.x - 1 - blockIdx.x) / problem.args.kv.heads;
  const int kv_head = blockIdx.x % problem.args.kv.heads;
  const RowSpan span = batch.spans[block / problem.blocks_per_span];
  const int first_query = block % problem.blocks_per_span * kBlockQueries;
  const int end_query = min(span.rows * problem.group, first_query + kBlockQueries);
  if (first_query >= end_query) return;
  const int slot = batch.slot[span.first_row];
  const int32_t* positions = batch.position + span.first_row;
  const int last_position = positions[(end_query - 1) / problem.group];

  constexpr int kTileBytes = kTileKeys * kHeadDim * sizeof(T);
  extern __shared__ __align__(128) std::byte ring[];
  const auto tile_at = [&](int count, const TileWalk& walk) {
    const uint32_t keys = shared_address(ring) + count % kStages * 2 * kTileBytes;
    return KvTile{keys, keys + kTileBytes, walk.position};
  };
  TileWalk walk{static_cast<int>(blockIdx.y), static_cast<int>(gridDim.y)};
  TileWalk ahead = walk;
  const auto copy_ahead = [&](int count) {
    if (ahead.position <= last_position) {
      copy_kv_tile<kHeadDim>(tile_at(count, ahead), problem.args.kv, slot, kv_head, last_position);
      ahead.advance();
    }
    commit_copies();
  };
  if (walk.position > last_position) return;
  for (int count = 0; count < kStages - 1; ++count) copy_ahead(count);

  // In decoding one warp has all the queries. Varying which spreads the work over the schedulers.
  const int warp_query = first_query + (threadIdx.x / kWarpSize + block + kv_head) % kWarps * 16;
  const bool has_queries = warp_query < end_query;
  Queries<T, kHeadDim> queries{.scale = problem.scale};
  int indices[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int query = warp_query + threadIdx.x % kWarpSize / 4 + 8 * i;
    const int row = query / problem.group;
    const int head = kv_head * problem.group + query % problem.group;
    indices[i] = query < end_query ? (span.first_row + row) * problem.query_heads + head : -1;
    queries.position[i] = query < end_query ? positions[row] : last_position;
  }
  load_queries(problem, indices, queries);

  Softmax<kHeadDim> segment;
  [[maybe_unused]] Softmax<kHeadDim> total;
  for (int count = 0; walk.position <= last_position; walk.advance(), ++count) {
    await_copies<kStages - 2>();
    __syncthreads();
    copy_ahead(count + kStages - 1);
    if (!has_queries) continue;
    queries.attend(tile_at(count, walk), segment);
    if (!walk.ends_segment() && walk.position + kTileKeys <= last_position) continue;
    segment.gather_sums();
    if constexpr (kSplit) {
      store_partials(problem, indices, walk.segment, segment);
    } else {
      total.fold(segment);
    }
    segment = {};
  }
  if constexpr (!kSplit) store_outputs<T>(problem, indices, total);
}

// Grid: (query heads, rows). A thread folds one element of one query's segments.
template <class T>
__global__ void fold_kernel(Problem problem) {
  release_successor();
  await_inputs();
  const int row = blockIdx.y;
  if (problem.args.batch.slot[row] == kNoSlot) return;
  const int64_t query_index = row * problem.query_heads + blockIdx.x;
  const int segments = segment_of(problem.args.batch.position[row]) + 1;
  float maximum = -INFINITY;
  float sum = 0;
  float value = 0;
  // Loading a batch of segments before folding any keeps many loads in flight.
  constexpr int kBatch = 16;
  for (int first = 0; first < segments; first += kBatch) {
    float2 statistics[kBatch];
    float values[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float* partial = problem.partial(query_index, min(first + i, segments - 1));
      statistics[i] = *reinterpret_cast<const float2*>(partial + blockDim.x);
      values[i] = partial[threadIdx.x];
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i >= segments) break;
      const Fold fold(maximum, statistics[i].x);
      maximum = fold.maximum;
      sum = fold(sum, statistics[i].y);
      value = fold(value, values[i]);
    }
  }
  static_cast<T*>(problem.args.out.data)[query_index * blockDim.x + threadIdx.x] =
      static_cast<T>(value * __frcp_rn(sum));
}

template <class T, int kHeadDim>
void launch_attention(CudaDevice& device, const Problem& problem, dim3 grid) {
  const bool split = grid.y > 1;
  launch(device, split ? attention_kernel<T, kHeadDim, true> : attention_kernel<T, kHeadDim, false>,
         {.grid = grid,
          .block = kThreads,
          .shared_bytes = kStages * 2 * kTileKeys * kHeadDim * sizeof(T),
          .starts_early = true},
         problem);
  if (!split) return;
  launch(device, fold_kernel<T>,
         {.grid = dim3(problem.query_heads, problem.args.batch.rows),
          .block = kHeadDim,
          .starts_early = true},
         problem);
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
  const Problem problem{
      .args = args,
      .query_heads = query_heads,
      .group = group,
      .blocks_per_span = ceil_div(args.batch.max_span_rows * group, kBlockQueries),
      .scale = std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(head_dim)),
      .partials = partials_.data(),
      .max_segments = max_segments_};

  dim3 grid(args.batch.span_count * problem.blocks_per_span * args.kv.heads);
  const size_t split_floats =
      static_cast<size_t>(args.batch.rows) * query_heads * max_segments_ * partial_floats(head_dim);
  if (split_floats <= partials_.size()) {
    const int resident = kBlocksPerMultiprocessor * device_.multiprocessors();
    grid.y = std::clamp(resident / static_cast<int>(grid.x), 1, max_segments_);
  }
  with_element_type(args.kv.dtype, [&]<class T>(T) {
    if (head_dim == 32) launch_attention<T, 32>(device_, problem, grid);
    if (head_dim == 64) launch_attention<T, 64>(device_, problem, grid);
    if (head_dim == 128) launch_attention<T, 128>(device_, problem, grid);
  });
}

}  // namespace outrider
