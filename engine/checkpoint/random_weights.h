#pragma once

#include <map>

#include "core/buffer.h"
#include "engine/checkpoint/formats/quantization_config.h"
#include "engine/checkpoint/weight_spec.h"
#include "engine/ops/weight.h"

namespace outrider {

// `dense` in the format that a checkpoint with this config would usually store it in.
Weight in_usual_format(const Weight& dense, const WeightSpec& spec,
                       const QuantizationConfig& config);

// Makes weights up, for benchmarks. Norms and QKV biases are ones. Any other weight is patched
// together from one pool of values, at the speed of a copy.
class RandomWeights {
 public:
  explicit RandomWeights(Device& device) : device_(device) {}

  void fill(const WeightSpec& spec, const Weight& weight);

 private:
  const Buffer<std::byte>& pool_for(const Weight& weight);
  const Buffer<std::byte>& tile_pool_for(const Weight& weight);
  void patch(void* destination, size_t units, size_t unit_bytes, const Buffer<std::byte>& pool,
             uint64_t seed);

  Device& device_;
  Buffer<std::byte> dense_pool_;
  Buffer<std::byte> fp8_pool_;
  // Rows of four-bit tiles, by a weight's columns and those of its groups.
  std::map<std::pair<int, int>, Buffer<std::byte>> tile_pools_;
};

}  // namespace outrider
