#pragma once

#include "core/buffer.h"
#include "engine/checkpoint/weight_spec.h"
#include "engine/ops/weight.h"

namespace outrider {

// Makes weights up, for benchmarks. Vectors are ones. A matrix is patched together from one pool of
// values, at the speed of a copy.
class RandomWeights {
 public:
  explicit RandomWeights(Device& device) : device_(device) {}

  void fill(const WeightSpec& spec, const Weight& weight);

 private:
  const Buffer<std::byte>& pool_for(const Weight& weight);

  Device& device_;
  Buffer<std::byte> dense_pool_;
  Buffer<std::byte> fp8_pool_;
};

}  // namespace outrider
