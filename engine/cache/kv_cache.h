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
  int window = 0;  // of a sliding layer
  bool is_fp8 = false;

  size_t bytes_per_token() const { return 2 * (is_fp8 ? 1 : size_of(dtype)) * heads * head_dim; }
};

size_t bytes_per_token(std::span<const KvShape> layers);

// What the sliding layers among them keep, and their widest window.
struct SlidingKv {
  size_t bytes_per_token = 0;
  int window = 0;
};

SlidingKv sliding_kv(std::span<const KvShape> layers);

struct PagePool {
  int pages = 0;
  PageTable table;
};

// One model's paged keys and values on one rank. Sliding layers take their pages from `sliding`, in
// which a sequence holds only its window. If that is empty they keep all their KV, like the others.
class KvCache {
 public:
  KvCache() = default;
  KvCache(Device& device, std::span<const KvShape> layers, PagePool full, PagePool sliding);

  const KvLayer& layer(int index) const { return layers_.at(index); }

 private:
  Memory memory_;
  std::vector<KvLayer> layers_;
};

}  // namespace outrider
