#include "engine/cache/kv_cache.h"

namespace outrider {

size_t bytes_per_token(std::span<const KvShape> layers) {
  size_t bytes = 0;
  for (const KvShape& shape : layers) bytes += shape.bytes_per_token();
  return bytes;
}

KvCache::KvCache(Device& device, std::span<const KvShape> layers, int pages, PageTable table)
    : memory_(device.allocate(bytes_per_token(layers) * kPageTokens * pages)) {
  auto* keys = static_cast<std::byte*>(memory_.get());
  for (const KvShape& shape : layers) {
    const size_t bytes = shape.bytes_per_token() * kPageTokens * pages;
    layers_.push_back({keys, keys + bytes / 2, shape.dtype, shape.heads, shape.head_dim, table});
    keys += bytes;
  }
}

}  // namespace outrider
