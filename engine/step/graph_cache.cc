#include "engine/step/graph_cache.h"

#include <algorithm>
#include <bit>

namespace outrider {
namespace {

// Clients choose the depth and the stages, and a graph takes device memory.
constexpr size_t kMaxGraphs = 192;

}  // namespace

// 1, 2, 4, 8, then steps of 8, which grow to a quarter of the last power of two.
int sequence_bucket(int sequences, int max_sequences) {
  const auto count = static_cast<unsigned>(sequences);
  const unsigned bucket =
      count <= 8 ? std::bit_ceil(count) : round_up(count, std::max(8U, std::bit_floor(count) / 4));
  return std::min(static_cast<int>(bucket), max_sequences);
}

Graph& GraphCache::get(const StepShape& shape) {
  auto found = entries_.find(shape);
  if (found == entries_.end()) {
    if (entries_.size() == kMaxGraphs) {
      device_.synchronize();
      entries_.erase(std::ranges::min_element(
          entries_, {}, [](const auto& entry) { return entry.second.last_use; }));
    }
    found = entries_.emplace(shape, Entry{device_.capture([&] { enqueue_(shape); })}).first;
  }
  found->second.last_use = ++uses_;
  return *found->second.graph;
}

}  // namespace outrider
