#pragma once

#include "engine/schedule/step_costs.h"
#include "engine/step/speculative_step.h"

namespace outrider {

// Times the parts of steps of many sizes, on up to `max_sequences` made-up sequences, each in a
// slot and with a state of its own. All ranks call it, and all get rank 0's times.
StepCosts measure_step_costs(const StepParts& parts, SpeculativeStep& step,
                             const EngineConfig& config, int max_sequences);

}  // namespace outrider
