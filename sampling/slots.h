#pragma once

#include <span>

#include "core/device.h"
#include "sampling/passes/plan.h"

namespace outrider {

// A request as it enters a slot.
struct SlotRequest {
  const SamplingParams& params;
  std::span<const TokenId> tokens;  // the prompt, and the reply so far
  size_t prompt_length = 0;
};

// Uploads everything that the slot's rows will read, so nothing of its last request remains.
void fill_slot(Device& device, const SlotTable& table, int slot, const SlotRequest& request);

}  // namespace outrider
