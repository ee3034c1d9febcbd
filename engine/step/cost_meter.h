#pragma once

#include "engine/schedule/step_costs.h"
#include "engine/step/speculative_step.h"

namespace outrider {

// Times the parts of steps of many sizes, on made-up sequences that it puts in every slot. All
// ranks call it, and all get rank 0's times.
StepCosts measure_step_costs(const StepParts& parts, SpeculativeStep& step,
                             const EngineConfig& config);

}  // namespace outrider
