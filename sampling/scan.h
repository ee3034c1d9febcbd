#pragma once

#include "core/device.h"
#include "sampling/row.h"

namespace outrider {

// These enqueue the one pass that reads every logit: it writes a GroupSummary of each group of each
// open row. The other passes use the summaries to skip most groups.
void cpu_scan(Device& device, const RowBatch& batch);
void cuda_scan(Device& device, const RowBatch& batch);

}  // namespace outrider
