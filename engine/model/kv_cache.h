#pragma once

#include <vector>

#include "core/device.h"
#include "engine/ops/kv_layout.h"

namespace outrider {

struct KvShape {
  int layers = 0;
  int heads = 0;
  int head_dim = 0;
  DType dtype = DType::kFloat32;

  size_t bytes_per_token() const { return 2 * size_of(dtype) * layers * heads * head_dim; }
};

// One model's pages on one rank.
class KvCache {
 public:
  KvCache() = default;
  KvCache(Device& device, const KvShape& shape, int pages, PageTable table);

  const KvLayer& layer(int index) const { return layers_.at(index); }

 private:
  Memory memory_;
  std::vector<KvLayer> layers_;
};

}  // namespace outrider
