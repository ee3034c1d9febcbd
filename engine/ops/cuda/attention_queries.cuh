#pragma once

#include "core/cuda/launch.cuh"
#include "core/cuda/warp.cuh"
#include "engine/ops/cuda/attention_math.cuh"
#include "engine/ops/cuda/attention_plan.cuh"
#include "engine/ops/cuda/tensor_core.cuh"

namespace outrider {

// A lane's share of two of its warp's 16 queries: where they come from, and where their results go.
// A query past its span's end is zeros, and has no results.
template <int kHeadDim>
class LaneQueries {
 public:
  uint32_t fragments[kHeadDim / 16][4];
  int positions[2];

  __device__ LaneQueries(const AttentionPlan& plan, int kv_head, int warp_query) : plan_(plan) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int query = warp_query + threadIdx.x % kWarpSize / 4 + 8 * i;
      rows_[i] = query / plan.group;
      indices_[i] = rows_[i] * plan.query_heads + kv_head * plan.group + query % plan.group;
    }
  }

  __device__ void locate(RowSpan span) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      positions[i] =
          read_early(plan_.args.batch.position + span.first_row + min(rows_[i], span.rows - 1));
      indices_[i] = rows_[i] < span.rows ? indices_[i] + span.first_row * plan_.query_heads : -1;
    }
  }

  __device__ void load() {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint32_t* pairs = pairs_of(plan_.args.queries, i);
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        fragments[chunk / 2][chunk % 2 * 2 + i] = indices_[i] < 0 ? 0 : pairs[chunk * 4];
      }
    }
  }

  // Hides what lies before the queries' windows. It is seldom needed, and so keeps no registers.
  __device__ void mask_windows(Scores<kHeadDim>& scores, int first_position) const {
    int starts[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      starts[i] = indices_[i] < 0 ? 0 : plan_.window_start(indices_[i] / plan_.query_heads);
    }
    mask_before(scores, first_position, starts);
  }

  __device__ void store_partials(int segment, const Softmax<kHeadDim>& softmax) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (indices_[i] < 0) continue;
      auto* pairs = reinterpret_cast<float2*>(plan_.partial(indices_[i], segment));
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        pairs[chunk * 4 + threadIdx.x % 4] = {softmax.values[chunk][2 * i],
                                              softmax.values[chunk][2 * i + 1]};
      }
      if (threadIdx.x % 4 == 0) pairs[kHeadDim / 2] = {softmax.maximum[i], softmax.sum[i]};
    }
  }

  template <class T>
  __device__ void store_outputs(const Softmax<kHeadDim>& softmax) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (indices_[i] < 0) continue;
      uint32_t* pairs = pairs_of(plan_.args.out, i);
      const float scale = __frcp_rn(softmax.sum[i]);
      const bool has_gates = plan_.args.gates.data != nullptr;
      uint32_t gates[kChunks];
      if (has_gates) {
        const auto* first = reinterpret_cast<const uint32_t*>(plan_.gates_of<T>(indices_[i]));
#pragma unroll
        for (int chunk = 0; chunk < kChunks; ++chunk)
          gates[chunk] = first[chunk * 4 + threadIdx.x % 4];
      }
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        float2 pair{softmax.values[chunk][2 * i] * scale, softmax.values[chunk][2 * i + 1] * scale};
        if (has_gates) {
          const float2 gate = unpack_pair<T>(gates[chunk]);
          pair = {pair.x * fast_sigmoid(gate.x), pair.y * fast_sigmoid(gate.y)};
        }
        pairs[chunk * 4] = pack_pair<T>(pair.x, pair.y);
      }
    }
  }

 private:
  static constexpr int kChunks = kHeadDim / 8;

  // The first of this lane's pairs of elements.
  __device__ uint32_t* pairs_of(const Matrix& matrix, int i) const {
    return static_cast<uint32_t*>(matrix.data) + int64_t{indices_[i]} * kHeadDim / 2 +
           threadIdx.x % 4;
  }

  const AttentionPlan& plan_;
  int rows_[2];     // within the span
  int indices_[2];  // row * query_heads + head, or -1 past the span's end
};

}  // namespace outrider
