#include "engine/step/graph_cache.h"

#include <algorithm>

namespace outrider {
namespace {

// Clients choose the depth and the stages, and a shape's graphs take device memory.
constexpr size_t kMaxShapes = 192;

}  // namespace

Graph& GraphCache::get(const StepShape& shape, StepPart part) {
  auto found = entries_.find(shape);
  if (found == entries_.end()) {
    if (entries_.size() == kMaxShapes) {
      device_.synchronize();
      entries_.erase(std::ranges::min_element(
          entries_, {}, [](const auto& entry) { return entry.second.last_use; }));
    }
    Entry entry;
    for (const StepPart each :
         {StepPart::kWhole, StepPart::kDraft, StepPart::kTarget, StepPart::kVerify}) {
      if (shape.constrained == (each == StepPart::kWhole)) continue;
      entry.graphs[each] = device_.capture([&] { enqueue_(shape, each); });
    }
    found = entries_.emplace(shape, std::move(entry)).first;
  }
  found->second.last_use = ++uses_;
  return *found->second.graphs.at(part);
}

}  // namespace outrider
