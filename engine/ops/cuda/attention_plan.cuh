#pragma once

#include "core/cuda/device.h"
#include "core/cuda/element.cuh"
#include "core/cuda/launch.cuh"
#include "engine/ops/ops.h"

namespace outrider {

// A segment's result for one query: head_dim values, the maximum, the sum, and padding.
OUTRIDER_PORTABLE constexpr int partial_floats(int head_dim) { return head_dim + 8; }

// A query is one head of one row. A span's queries for one KV head are numbered row by row.
struct AttentionPlan {
  AttentionArgs args;
  int query_heads;
  int group;  // query heads to a KV head
  int blocks_per_span;
  float scale;
  float* partials;  // [rows, query_heads, max_segments, partial_floats]
  int max_segments;

  OUTRIDER_PORTABLE float* partial(int64_t query_index, int segment) const {
    return partials + (query_index * max_segments + segment) * partial_floats(args.kv.head_dim);
  }

  // The first position that a row sees.
  __device__ int window_start(int row) const {
    if (args.window == 0) return 0;
    const int32_t* positions =
        args.window_position != nullptr ? args.window_position : args.batch.position;
    return max(0, read_early(positions + row) + 1 - args.window);
  }

  // The gates of one query's outputs.
  template <class T>
  __device__ const T* gates_of(int query_index) const {
    return static_cast<const T*>(args.gates.data) +
           int64_t{query_index / query_heads} * args.gates.cols + args.gate_column +
           query_index % query_heads * args.kv.head_dim;
  }
};

template <class T, int kHeadDim>
struct HeadType {};

// Calls body with the HeadType of these keys and values.
template <class Body>
void with_head_type(const KvLayer& kv, const Body& body) {
  with_element_type(kv.dtype, [&]<class T>(T) {
    if (kv.head_dim == 32) body(HeadType<T, 32>{});
    if (kv.head_dim == 64) body(HeadType<T, 64>{});
    if (kv.head_dim == 128) body(HeadType<T, 128>{});
    if (kv.head_dim == 256) body(HeadType<T, 256>{});
  });
}

// Makes the output from the partials: in FP8, if that is wanted and a head is whole groups.
void launch_attention_fold(CudaDevice& device, const AttentionPlan& plan);

}  // namespace outrider
