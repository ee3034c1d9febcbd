#pragma once

#include "core/device.h"
#include "engine/ops/ops.h"
#include "engine/options.h"

namespace outrider {

// Runs the end of one sequence a row at a time, and then in batches of 2 to max_num_batched_tokens
// rows, at their start, middle and end. Returns how many rows it compared. If a logit loses a bit,
// it throws an error that tells how often that recurs, and which op is the first to differ.
int check_row_invariance(Device& device, Ops& ops, const EngineConfig& config);

}  // namespace outrider
