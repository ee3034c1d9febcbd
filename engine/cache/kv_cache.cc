#include "engine/cache/kv_cache.h"

#include <algorithm>

namespace outrider {

size_t bytes_per_token(std::span<const KvShape> layers) {
  size_t bytes = 0;
  for (const KvShape& shape : layers) bytes += shape.bytes_per_token();
  return bytes;
}

SlidingKv sliding_kv(std::span<const KvShape> layers) {
  SlidingKv sliding;
  for (const KvShape& shape : layers) {
    if (shape.window > 0) sliding.bytes_per_token += shape.bytes_per_token();
    sliding.window = std::max(sliding.window, shape.window);
  }
  return sliding;
}

KvCache::KvCache(Device& device, std::span<const KvShape> layers, PagePool full, PagePool sliding) {
  if (sliding.pages == 0) sliding = full;
  const size_t sliding_bytes = sliding_kv(layers).bytes_per_token;
  memory_ = device.allocate(kPageTokens * ((bytes_per_token(layers) - sliding_bytes) * full.pages +
                                           sliding_bytes * sliding.pages));
  auto* keys = static_cast<std::byte*>(memory_.get());
  for (const KvShape& shape : layers) {
    const auto& [pages, table] = shape.window > 0 ? sliding : full;
    const size_t bytes = shape.bytes_per_token() * kPageTokens * pages;
    layers_.push_back(
        {keys, keys + bytes / 2, shape.dtype, shape.heads, shape.head_dim, table, shape.is_fp8});
    keys += bytes;
  }
}

}  // namespace outrider
