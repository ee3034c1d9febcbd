#include "engine/step/graph_cache.h"

#include <algorithm>

namespace outrider {
namespace {

// Clients choose the depth and the stages, and a graph takes device memory.
constexpr size_t kMaxGraphs = 192;

}  // namespace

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
