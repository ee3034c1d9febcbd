#pragma once

#include <span>
#include <vector>

#include "core/device.h"
#include "engine/ops/kv_layout.h"

namespace outrider {

// What one layer keeps for each token on one rank.
struct KvShape {
  int heads = 0;
  int head_dim = 0;
  DType dtype = DType::kFloat32;

  size_t bytes_per_token() const { return 2 * size_of(dtype) * heads * head_dim; }
};

size_t bytes_per_token(std::span<const KvShape> layers);

// One model's paged keys and values on one rank.
class KvCache {
 public:
  KvCache() = default;
  KvCache(Device& device, std::span<const KvShape> layers, int pages, PageTable table);

  const KvLayer& layer(int index) const { return layers_.at(index); }

 private:
  Memory memory_;
  std::vector<KvLayer> layers_;
};

}  // namespace outrider
