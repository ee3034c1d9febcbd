#include "engine/model/kv_cache.h"

namespace outrider {

KvCache::KvCache(Device& device, const KvShape& shape, int pages, PageTable table) {
  const size_t bytes = shape.bytes_per_token() * kPageTokens * pages;
  const size_t plane_bytes = bytes / 2 / shape.layers;
  memory_ = device.allocate(bytes);
  for (int layer = 0; layer < shape.layers; ++layer) {
    std::byte* keys = static_cast<std::byte*>(memory_.get()) + 2 * plane_bytes * layer;
    layers_.push_back({keys, keys + plane_bytes, shape.dtype, shape.heads, shape.head_dim, table});
  }
}

}  // namespace outrider
