#include "engine/schedule/cache_sizes.h"

#include <algorithm>

#include "engine/ops/kv_layout.h"

namespace outrider {
namespace {

// So that a server for a few sequences still remembers many chats.
constexpr int64_t kExtraSnapshots = 32;

}  // namespace

double gpu_share(const EngineConfig& config) {
  const double least = config.kv_cache_tokens > 0 ? EngineOptions().gpu_memory_utilization : 0;
  return std::max(config.gpu_memory_utilization, least);
}

CacheSizes share_cache_memory(const EngineConfig& config, const CacheCosts& costs, size_t bytes) {
  const auto room = static_cast<int64_t>(std::min<size_t>(bytes, INT64_MAX));
  const auto page_bytes = static_cast<int64_t>(costs.kv_bytes_per_token) * kPageTokens;
  const auto state_bytes = static_cast<int64_t>(costs.state_bytes);
  const int64_t sequences = config.max_num_seqs;
  const int64_t longest = ceil_div(config.max_model_len, kPageTokens);
  const bool is_fixed = config.kv_cache_tokens > 0;
  const int64_t most_pages = is_fixed ? ceil_div<int64_t>(config.kv_cache_tokens, kPageTokens)
                                      : std::min<int64_t>(sequences * (longest + 1), INT32_MAX);
  int64_t states = state_bytes > 0 ? config.recurrent_states : 0;
  if (state_bytes > 0 && states == 0) {
    const int64_t kv_bytes =
        is_fixed ? most_pages * page_bytes
                 : std::clamp(room / 2, longest * page_bytes, most_pages * page_bytes);
    const int64_t most_states =
        config.enable_prefix_caching ? 2 * sequences + kExtraSnapshots : sequences;
    states = std::clamp<int64_t>((room - kv_bytes) / state_bytes, 1, most_states);
  }
  const int64_t pages_left = (room - states * state_bytes) / page_bytes;
  const int64_t pages = is_fixed ? most_pages : std::clamp<int64_t>(pages_left, 0, most_pages);
  return {static_cast<int32_t>(pages), static_cast<int32_t>(states)};
}

}  // namespace outrider
