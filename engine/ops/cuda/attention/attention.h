#pragma once

#include "core/buffer.h"
#include "core/cuda/device.h"
#include "engine/ops/ops.h"

namespace outrider {

struct AttentionPlan;

// Paged attention on tensor cores. A row's keys are cut into segments at places that its own
// position fixes. Each segment's softmax starts afresh, and the segments are folded together in
// order. One block may do all of that, or, when the batch is too small to fill the GPU, many blocks
// share the segments and a second kernel folds. The arithmetic is the same, and so are the bits.
class CudaAttention {
 public:
  explicit CudaAttention(CudaDevice& device);

  void prepare(int query_heads, int head_dim, int max_positions);
  void run(const AttentionArgs& args) const;

 private:
  bool has_room_for_partials(const AttentionPlan& plan) const;
  // How many blocks share the keys of each of `blocks` blocks of queries, if a multiprocessor holds
  // `resident` blocks.
  int count_splits(const AttentionPlan& plan, int blocks, int resident) const;
  // With the kernel for few queries and FP8 KV. False, with nothing done, where that does not suit.
  bool run_by_warps(AttentionPlan plan) const;
  void fold(const AttentionPlan& plan) const;

  CudaDevice& device_;
  bool has_warpgroups_;
  int max_positions_ = 0;
  Buffer<float> partials_;
};

}  // namespace outrider
