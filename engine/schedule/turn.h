#pragma once

#include <algorithm>
#include <tuple>

#include "engine/request.h"

namespace outrider {

// A sequence's place in the one order by which all are served, started and spared from preemption.
struct Turn {
  int priority = 0;
  uint64_t step = 0;  // at which it counts as having arrived
  RequestHandle handle = 0;

  bool operator<(const Turn& other) const {
    return std::tie(priority, step, handle) < std::tie(other.priority, other.step, other.handle);
  }
};

// One client's choices and prompts queue in batches of an eighth of the slots, and each batch
// counts as arriving this much later than the one before. So they yield to other clients, but not
// for ever, and a usual number of choices stays together and shares its prompt.
inline constexpr uint64_t kStepsBetweenSiblingBatches = 2048;

inline uint64_t sibling_delay(int sibling_index, int slots) {
  return kStepsBetweenSiblingBatches * (std::max(0, sibling_index) / std::max(1, slots / 8));
}

}  // namespace outrider
