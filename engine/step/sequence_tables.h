#pragma once

#include "core/buffer.h"
#include "engine/ops/kv_layout.h"
#include "engine/schedule/plan.h"
#include "sampling/sampler.h"

namespace outrider {

// The state of every slot. It lives on the device, so a step can be launched before the host has
// read what the step before it committed.
class SequenceTables {
 public:
  SequenceTables(Device& device, int slots, int max_length, bool has_sliding_layers);

  static size_t bytes(int slots, int max_length, bool has_sliding_layers);

  void admit(const Admission& admission);
  void grant(const PageGrant& grant);

  TokenTable tokens() const { return {tokens_.data(), length_.data(), token_stride_}; }
  PageTable pages() const { return {pages_.data(), page_stride_}; }
  PageTable sliding_pages() const { return {sliding_pages_.data(), page_stride_}; }
  int32_t* max_length() const { return max_length_.data(); }

 private:
  int token_stride_;
  int page_stride_;
  Buffer<TokenId> tokens_;
  Buffer<int32_t> length_;
  Buffer<int32_t> max_length_;
  Buffer<int32_t> pages_;
  Buffer<int32_t> sliding_pages_;
};

}  // namespace outrider
