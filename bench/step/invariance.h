#pragma once

#include "core/device.h"
#include "engine/options.h"

namespace outrider {

// Runs the end of one sequence a row at a time, and then in batches of 2 to 2,048 rows, at their
// start, middle and end. Throws unless every logit keeps its bits. Returns how many rows it
// compared.
int check_row_invariance(Device& device, const EngineConfig& config);

}  // namespace outrider
