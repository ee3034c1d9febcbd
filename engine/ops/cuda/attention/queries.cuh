#pragma once

// Which queries a block, and a lane, attends with, and which keys they see.

#include "core/cuda/launch.cuh"
#include "core/cuda/warp.cuh"
#include "engine/ops/cuda/attention/plan.cuh"
#include "engine/ops/cuda/attention/softmax.cuh"

namespace outrider {

inline constexpr int kWarpQueries = 16;
inline constexpr int kWarpgroupQueries = kWarpgroupWarps * kWarpQueries;

// Consecutive queries of one span and KV head. blockIdx.x counts (spans, blocks_per_span, KV
// heads).
struct QueryBlock {
  int number;  // counts (spans, blocks_per_span)
  int kv_head;
  int first_query;
  int last_row;  // within the span, if that is long enough
  RowSpan span;
  int slot;
  VisibleKeys seen_by_any;
  VisibleKeys seen_by_all;
  // Segment lengths. They differ in the rare block whose rows straddle a step of the SegmentRule.
  int shortest_segment;
  int longest_segment;

  __device__ QueryBlock(const AttentionPlan& plan, int queries)
      : QueryBlock(plan, queries, blockIdx.x / plan.args.kv.heads) {}
  __device__ QueryBlock(const AttentionPlan& plan, int queries, int number)
      : number(number),
        kv_head(blockIdx.x % plan.args.kv.heads),
        first_query(number % plan.blocks_per_span * queries),
        last_row((first_query + queries - 1) / plan.group) {}

  // Reads the batch, and fills in the rest unless the block has no queries.
  __device__ bool locate(const AttentionPlan& plan) {
    const Batch& batch = plan.args.batch;
    const RowSpan* listed = batch.spans + number / plan.blocks_per_span;
    if (!batch.settled) await_inputs();
    span = {read_early(&listed->first_row), read_early(&listed->rows)};
    if (first_query >= span.rows * plan.group) return false;
    slot = read_early(batch.slot + span.first_row);
    const VisibleKeys first = plan.visible_keys(span.first_row + first_query / plan.group);
    const VisibleKeys last = plan.visible_keys(span.first_row + min(last_row, span.rows - 1));
    seen_by_any = {first.first, last.last};
    seen_by_all = {last.first, first.last};
    const int shifts[2] = {plan.segments.shift(first), plan.segments.shift(last)};
    shortest_segment = 1 << min(shifts[0], shifts[1]);
    longest_segment = 1 << max(shifts[0], shifts[1]);
    return true;
  }

  // What the block reads, from the start of a tile.
  __device__ Range positions(int tile_keys) const {
    return {seen_by_any.first & -tile_keys, seen_by_any.last + 1};
  }
  __device__ bool needs_mask(int position, int keys) const {
    return position < seen_by_all.first || position + keys - 1 > seen_by_all.last;
  }
  // From this position up to the result, no key is masked and no segment starts.
  __device__ int plain_until(int position) const {
    if (position < seen_by_all.first) return position;
    return min((position + shortest_segment - 1) & -shortest_segment, seen_by_all.last + 1);
  }
  __device__ bool any_segment_starts(int position) const {
    return (position & (shortest_segment - 1)) == 0;
  }
  __device__ bool every_segment_starts(int position) const {
    return (position & (longest_segment - 1)) == 0;
  }
};

// A block without work makes room at once for the GEMM that follows. Only one has to wait, so that
// the kernel ends after the one before it.
__device__ inline void leave_idle() {
  if (blockIdx.x == 0 && blockIdx.y == 0) await_inputs();
}

// A lane's share of two of its warp's 16 queries: where they come from, and where their results go.
// A query past its span's end is zeros, and has no results.
template <int kHeadDim>
class LaneQueries {
 public:
  static constexpr int kChunks = kPartColumns<kHeadDim> / 8;
  // The operand a of the matmul with the keys. Outputs have the same layout.
  using Fragments = uint32_t[kChunks / 2][4];

  __device__ LaneQueries(const AttentionPlan& plan, int kv_head, int warp_query) : plan_(plan) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int query = warp_query + threadIdx.x % kWarpSize / 4 + 8 * i;
      rows_[i] = query / plan.group;
      heads_[i] = kv_head * plan.group + query % plan.group;
    }
  }

  __device__ void locate(RowSpan span) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      visible_[i] = plan_.visible_keys(span.first_row + min(rows_[i], span.rows - 1));
      shifts_[i] = plan_.segments.shift(visible_[i]);
      indices_[i] =
          rows_[i] < span.rows ? (span.first_row + rows_[i]) * plan_.query_heads + heads_[i] : -1;
    }
  }

  // Of the warp's query number 8 * half + query. The whole warp calls it.
  __device__ int index_in_warp(int half, int query) const {
    return __shfl_sync(kAllLanes, indices_[half], 4 * query);
  }

  __device__ void load(Fragments& fragments) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint32_t* pairs = pairs_of(plan_.args.queries, i);
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        fragments[chunk / 2][chunk % 2 * 2 + i] = indices_[i] < 0 ? 0 : pairs[chunk * 4];
      }
    }
  }

  // In fours: see fp8_warp.cuh.
  __device__ void load_fours(Fragments& fragments) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const auto* fours =
          reinterpret_cast<const uint2*>(pairs_of(plan_.args.queries, i) + first_pair());
#pragma unroll
      for (int step = 0; step < kChunks / 2; ++step) {
        const uint2 four = indices_[i] < 0 ? uint2{} : fours[step * 4];
        fragments[step][i] = four.x;
        fragments[step][2 + i] = four.y;
      }
    }
  }

  __device__ SoftmaxStatistics before_keys() const {
    const float2 starts[2] = {plan_.before_keys(heads_[0]), plan_.before_keys(heads_[1])};
    return {{starts[0].x, starts[1].x}, {starts[0].y, starts[1].y}};
  }

  // Hides the keys that the queries do not see.
  template <int kGroups>
  __device__ void mask(float (&scores)[kGroups][4], int first_position) const {
    const int first_key = first_position + threadIdx.x % 4 * 2;
#pragma unroll
    for (int i = 0; i < 4 * kGroups; ++i) {
      const VisibleKeys& visible = visible_[i % 4 / 2];
      const int key = i / 4 * 8 + i % 2;
      if (key < visible.first - first_key || key > visible.last - first_key) {
        scores[i / 4][i % 4] = -INFINITY;
      }
    }
  }

  // Closes the segments that end before this position, or all if it `is_last`.
  __device__ SoftmaxStatistics close(SoftmaxStatistics& running, int position, bool is_last) const {
    return running.close(
        {is_last || starts_segment(0, position), is_last || starts_segment(1, position)});
  }

  // Stores the segments that were closed before this position, if they had a visible key.
  template <bool kInFours = false>
  __device__ void store_partials(const SoftmaxStatistics& closed, const ValueSums<kHeadDim>& sums,
                                 int position, bool is_last) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int shift = shifts_[i];
      const int segment = (position - 1) >> shift;
      const int first_segment = visible_[i].first >> shift;
      if (indices_[i] < 0 || !(is_last || starts_segment(i, position)) || segment < first_segment ||
          segment > visible_[i].last >> shift) {
        continue;
      }
      auto* pairs = reinterpret_cast<float2*>(plan_.partial(indices_[i], segment - first_segment));
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        if constexpr (!kInFours) {
          pairs[chunk * 4 + first_pair()] = {sums[chunk][2 * i], sums[chunk][2 * i + 1]};
        } else if (chunk % 2 == 0) {
          reinterpret_cast<float4*>(pairs)[chunk * 2 + first_pair()] = {
              sums[chunk][2 * i], sums[chunk + 1][2 * i], sums[chunk][2 * i + 1],
              sums[chunk + 1][2 * i + 1]};
        }
      }
      if (first_pair() == 0) pairs[kHeadDim / 2] = {closed.maximum[i], closed.sum[i]};
    }
  }

  // Applies any gates, and rounds.
  template <class T>
  __device__ void make_outputs(Fragments& outputs, ValueSums<kHeadDim>& results) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (plan_.args.gates.data != nullptr && indices_[i] >= 0) {
        const auto* first = reinterpret_cast<const uint32_t*>(plan_.gates_of<T>(indices_[i]));
        uint32_t gates[kChunks];
#pragma unroll
        for (int chunk = 0; chunk < kChunks; ++chunk)
          gates[chunk] = first[chunk * 4 + first_pair()];
#pragma unroll
        for (int chunk = 0; chunk < kChunks; ++chunk) {
          const float2 gate = unpack_pair<T>(gates[chunk]);
          results[chunk][2 * i] *= fast_sigmoid(gate.x);
          results[chunk][2 * i + 1] *= fast_sigmoid(gate.y);
        }
      }
    }
    round_to_operand<T>(outputs, results);
  }

  __device__ void store(const Fragments& outputs) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (indices_[i] < 0) continue;
      uint32_t* pairs = pairs_of(plan_.args.out, i);
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        pairs[chunk * 4] = outputs[chunk / 2][chunk % 2 * 2 + i];
      }
    }
  }

 private:
  // The first of this lane's pairs of elements in a head.
  __device__ static int first_pair() {
    return head_part<kHeadDim>() * kChunks * 4 + threadIdx.x % 4;
  }

  __device__ uint32_t* pairs_of(const Matrix& matrix, int i) const {
    return static_cast<uint32_t*>(matrix.data) + int64_t{indices_[i]} * kHeadDim / 2 + first_pair();
  }

  __device__ bool starts_segment(int i, int position) const {
    return (position & ((1 << shifts_[i]) - 1)) == 0;
  }

  const AttentionPlan& plan_;
  int rows_[2];  // within the span
  int heads_[2];
  int indices_[2];  // row * query_heads + head, or -1 past the span's end
  VisibleKeys visible_[2];
  int shifts_[2];  // of their segments' lengths
};

}  // namespace outrider
