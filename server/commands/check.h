#pragma once

#include "server/config/config.h"

namespace outrider {

// Prints the resolved config and the memory estimate, or throws what `serve` would.
void check(const Config& config);

}  // namespace outrider
