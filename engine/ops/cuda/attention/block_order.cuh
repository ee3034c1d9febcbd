#pragma once

#include "engine/ops/cuda/attention/plan.cuh"

namespace outrider {

// The order in which the prefill kernel's grid takes the QueryBlocks of one KV head. In a mixed
// step, a span that decodes takes one block, which waits for memory, while a prompt's blocks wait
// for the tensor cores. So the first kind is spread evenly among the second, and they overlap.
class BlockOrder {
 public:
  BlockOrder(const AttentionPlan& plan, int block_queries)
      : blocks_per_span_(plan.blocks_per_span) {
    const Batch& batch = plan.args.batch;
    if (batch.max_decode_rows * plan.group <= block_queries) decode_spans_ = batch.decode_spans;
    const int prompt_blocks = (batch.span_count - decode_spans_) * blocks_per_span_;
    size_ = decode_spans_ + prompt_blocks;
    // The shortest prompt blocks are left to fill the last wave.
    mixed_ = size_ - prompt_blocks / 5;
  }

  int size() const { return size_; }

  // As QueryBlock::number.
  __device__ int number_at(int place) const {
    int earlier = decode_spans_;  // those at places before this one
    if (place < mixed_) {
      const int64_t share = int64_t{place} * decode_spans_;
      earlier = static_cast<int>(ceil_div<int64_t>(share, mixed_));
      if (int64_t{earlier} * mixed_ < share + decode_spans_) return earlier * blocks_per_span_;
    }
    return decode_spans_ * blocks_per_span_ + place - earlier;
  }

 private:
  int blocks_per_span_;
  int decode_spans_ = 0;
  int size_;
  int mixed_;  // the leading places, which hold all the spans that decode
};

}  // namespace outrider
