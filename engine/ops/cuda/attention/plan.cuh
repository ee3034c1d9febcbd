#pragma once

#include <algorithm>
#include <bit>
#include <numbers>

#include "core/cuda/device.h"
#include "core/cuda/element.cuh"
#include "core/cuda/launch.cuh"
#include "engine/ops/ops.h"

namespace outrider {

// A segment's result for one query: head_dim values, the maximum, the sum, and padding.
OUTRIDER_PORTABLE constexpr int partial_floats(int head_dim) { return head_dim + 8; }

// The positions that a row sees, both ends included.
struct VisibleKeys {
  int first;
  int last;
};

// A row's segments have one length, a power of two, and start at its multiples. The length grows
// with the number of keys that the row sees: short segments spread a short context over many
// blocks, and long ones leave a long context little to fold.
class SegmentRule {
 public:
  explicit SegmentRule(int kv_heads)
      : shortest_below_(64 * std::min(12, kOneWaveBlocks / kv_heads)),
        shift_less_bits_(bits_of(kv_heads - 1) - kMaxBlocksShift) {}

  // The logarithm of the length.
  OUTRIDER_PORTABLE int shift(VisibleKeys keys) const {
    const int distance = keys.last - keys.first;
    const int least =
        6 + int{distance >= shortest_below_} + int{distance >= 2048} + int{distance >= 8192};
    const int bounded = bits_of(distance) + shift_less_bits_;
    return least > bounded ? least : bounded;
  }

  // The most segments of a row that sees up to this many keys, from any first one.
  int max_segments(int keys) const {
    const auto whole_in = [&](int distance) { return distance >> shift({0, distance}); };
    int most = whole_in(std::clamp(shortest_below_, 1, keys) - 1);
    // The length doubles only there, and at powers of two.
    for (int distance = keys - 1; distance > 0; distance = (1 << (bits_of(distance) - 1)) - 1) {
      most = std::max(most, whole_in(distance));
    }
    return most + 2;
  }

 private:
  // Segments of one tile pay while each has a multiprocessor to itself.
  static constexpr int kOneWaveBlocks = 96;
  // The KV heads of a row have no more than about 512 segments in all, which fill any GPU.
  static constexpr int kMaxBlocksShift = 9;

  OUTRIDER_PORTABLE static int bits_of(int value) {
#ifdef __CUDA_ARCH__
    return 32 - __clz(value);
#else
    return std::bit_width(static_cast<unsigned>(value));
#endif
  }

  int shortest_below_;
  int shift_less_bits_;
};

// A query is one head of one row. A span's queries for one KV head are numbered row by row.
struct AttentionPlan {
  AttentionArgs args;
  int query_heads;
  int group;  // query heads to a KV head
  int blocks_per_span;
  float scale;
  SegmentRule segments;
  // [rows, query_heads, max_segments, partial_floats]. A row's first visible segment is number 0.
  float* partials;
  int max_segments;

  OUTRIDER_PORTABLE float* partial(int64_t query_index, int segment) const {
    return partials + (query_index * max_segments + segment) * partial_floats(args.kv.head_dim);
  }

  __device__ VisibleKeys visible_keys(int row) const {
    const int last = read_early(args.batch.position + row);
    if (args.window == 0) return {0, last};
    return {max(0, read_early(args.window_position + row) + 1 - args.window), last};
  }

  // The maximum and the sum that a head's fold starts from: a sink is a segment with no values.
  __device__ float2 before_keys(int head) const {
    if (args.sinks == nullptr) return {-INFINITY, 0};
    return {args.sinks[head] * std::numbers::log2e_v<float>, 1};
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
    if (kv.head_dim == 512) body(HeadType<T, 512>{});
  });
}

// Whether the two kernels below write FP8, where that is wanted: a head must be whole groups.
OUTRIDER_PORTABLE constexpr bool quantizes_heads_of(int head_dim) { return head_dim >= kFp8Group; }

// Makes the output from the partials.
void launch_attention_fold(CudaDevice& device, const AttentionPlan& plan);

// Hopper's kernel for blocks of two warpgroups' queries, whose keys are not split.
constexpr bool has_prefill_kernel(int head_dim) { return head_dim >= 64 && head_dim <= 256; }
void launch_prefill_attention(CudaDevice& device, const AttentionPlan& plan);

}  // namespace outrider
