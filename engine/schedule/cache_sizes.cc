#include "engine/schedule/cache_sizes.h"

#include <algorithm>

#include "core/error.h"
#include "engine/ops/kv_layout.h"
#include "engine/ops/window_layout.h"

namespace outrider {
namespace {

// So that a server for a few sequences still remembers many chats.
constexpr int64_t kExtraSnapshots = 32;

// The length of sequence for which the KV and sliding pools are balanced: the greater of these.
constexpr int64_t kUsualTokens = 4096;
constexpr int64_t kUsualWindows = 4;

// The states or windows that running sequences and the prefix cache could use.
int64_t most_resume_points(const EngineConfig& config) {
  const int64_t sequences = config.max_num_seqs;
  return config.enable_prefix_caching ? 2 * sequences + kExtraSnapshots : sequences;
}

int64_t longest_pages(const EngineConfig& config) {
  return ceil_div(config.max_model_len, kPageTokens);
}

int64_t most_kv_pages(const EngineConfig& config) {
  if (config.kv_cache_tokens > 0) return ceil_div<int64_t>(config.kv_cache_tokens, kPageTokens);
  return std::min<int64_t>(config.max_num_seqs * (longest_pages(config) + 1), INT32_MAX);
}

// The sliding pages that a sequence holds for a step of `rows`: the window, plus the unit in which
// pages are freed; up to a page and two positions that are not yet settled; the rows; and drafts.
int64_t sliding_pages_for(const EngineConfig& config, int window, int rows) {
  const int64_t tokens = int64_t{kWindowUnitTokens} + window + kPageTokens + 2 + rows +
                         std::max(config.speculation.max_drafts, config.draft_block_rows);
  return std::min(ceil_div<int64_t>(tokens, kPageTokens), longest_pages(config));
}

// The step in flight may add all its drafts and a token.
int64_t decoding_pages(const EngineConfig& config, int window) {
  return sliding_pages_for(config, window, config.speculation.max_drafts + 1);
}

int64_t most_useful_sliding_pages(const EngineConfig& config, int window) {
  return std::min(most_kv_pages(config),
                  most_sliding_pages(config, window) +
                      most_resume_points(config) * (decoding_pages(config, window) + 1));
}

int64_t page_bytes_of(size_t bytes_per_token) {
  return static_cast<int64_t>(bytes_per_token) * kPageTokens;
}

int64_t states_for(const EngineConfig& config, const CacheCosts& costs, int64_t room) {
  if (costs.state_bytes == 0) return 0;
  if (config.recurrent_states > 0) return config.recurrent_states;
  const int64_t page_bytes = page_bytes_of(costs.kv_bytes_per_token);
  const int64_t most_bytes = most_kv_pages(config) * page_bytes;
  const int64_t kv_bytes =
      config.kv_cache_tokens > 0
          ? most_bytes
          : std::clamp(room / 2, longest_pages(config) * page_bytes, most_bytes);
  return std::clamp<int64_t>((room - kv_bytes) / static_cast<int64_t>(costs.state_bytes), 1,
                             most_resume_points(config));
}

int64_t sliding_pages_in(const EngineConfig& config, const CacheCosts& costs, int64_t room) {
  if (costs.window == 0) return 0;
  if (config.sliding_cache_tokens > 0) {
    return ceil_div<int64_t>(config.sliding_cache_tokens, kPageTokens);
  }
  const int64_t page_bytes = page_bytes_of(costs.kv_bytes_per_token);
  const int64_t sliding_bytes = page_bytes_of(costs.sliding_bytes_per_token);
  int64_t kv_bytes = most_kv_pages(config) * page_bytes;
  if (config.kv_cache_tokens == 0) {
    kv_bytes = std::clamp(room - balanced_sliding_pages(config, costs, room) * sliding_bytes,
                          longest_pages(config) * page_bytes, kv_bytes);
  }
  return std::max<int64_t>(
      std::min((room - kv_bytes) / sliding_bytes, most_useful_sliding_pages(config, costs.window)),
      most_sliding_pages(config, costs.window));
}

}  // namespace

double gpu_share(const EngineConfig& config) {
  const double least = config.kv_cache_tokens > 0 ? EngineOptions().gpu_memory_utilization : 0;
  return std::max(config.gpu_memory_utilization, least);
}

int most_sliding_pages(const EngineConfig& config, int window) {
  if (window == 0) return 0;
  return static_cast<int>(
      std::max(decoding_pages(config, window),
               sliding_pages_for(config, window, config.max_num_batched_tokens)));
}

int64_t balanced_sliding_pages(const EngineConfig& config, const CacheCosts& costs, size_t bytes) {
  if (costs.window == 0) return 0;
  const int64_t least = most_sliding_pages(config, costs.window);
  const int64_t held = decoding_pages(config, costs.window);
  const int64_t usual = std::min(std::max(kUsualTokens, kUsualWindows * costs.window) / kPageTokens,
                                 longest_pages(config));
  const auto sliding_bytes = static_cast<double>(page_bytes_of(costs.sliding_bytes_per_token));
  // One sequence at a time may be prefilling, and so hold more.
  const double sequences =
      (static_cast<double>(bytes) - static_cast<double>(least - held) * sliding_bytes) /
      (static_cast<double>(usual * page_bytes_of(costs.kv_bytes_per_token)) +
       static_cast<double>(held) * sliding_bytes);
  const double pages = static_cast<double>(least) + (sequences - 1) * static_cast<double>(held);
  const auto most = static_cast<double>(most_useful_sliding_pages(config, costs.window));
  return std::max(least, static_cast<int64_t>(std::min(pages, most)));
}

CacheSizes share_cache_memory(const EngineConfig& config, const CacheCosts& costs, size_t bytes) {
  ensure(costs.state_bytes == 0 || costs.window == 0,
         "a model cannot have both recurrent and sliding layers");
  const auto room = static_cast<int64_t>(std::min<size_t>(bytes, INT64_MAX));
  const int64_t states = states_for(config, costs, room);
  const int64_t sliding_pages = sliding_pages_in(config, costs, room);
  int64_t pages = most_kv_pages(config);
  if (config.kv_cache_tokens == 0) {
    const int64_t left = room - states * static_cast<int64_t>(costs.state_bytes) -
                         sliding_pages * page_bytes_of(costs.sliding_bytes_per_token);
    const int64_t page_bytes = page_bytes_of(costs.kv_bytes_per_token);
    if (page_bytes > 0 || left < 0) {
      pages = std::clamp<int64_t>(left / std::max<int64_t>(1, page_bytes), 0, pages);
    }
    if (costs.window > 0) {  // a text whose window is gone is of no use
      const int64_t windows = ceil_div(sliding_pages, decoding_pages(config, costs.window));
      pages = std::min(pages, windows * (longest_pages(config) + 1));
    }
  }
  return {static_cast<int32_t>(pages), static_cast<int32_t>(states),
          static_cast<int32_t>(sliding_pages), costs.window};
}

}  // namespace outrider
