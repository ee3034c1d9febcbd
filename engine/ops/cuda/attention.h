#pragma once

#include "core/buffer.h"
#include "core/cuda/device.h"
#include "engine/ops/ops.h"

namespace outrider {

// Paged attention on tensor cores. The keys are cut into segments at fixed positions. Each
// segment's softmax starts afresh, and the segments are folded together in order. One block may do
// all of that, or, when the batch is too small to fill the GPU, many blocks share the segments
// and a second kernel folds. The arithmetic is the same, and so are the bits.
class CudaAttention {
 public:
  explicit CudaAttention(CudaDevice& device) : device_(device) {}

  void prepare(int query_heads, int head_dim, int max_positions);
  void run(const AttentionArgs& args) const;

 private:
  CudaDevice& device_;
  int max_segments_ = 0;
  Buffer<float> partials_;
};

}  // namespace outrider
