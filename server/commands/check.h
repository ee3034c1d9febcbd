#pragma once

#include "server/config/config.h"

namespace outrider {

// Prints the resolved config and the memory estimate, or throws what `serve` would.
// With `config_only`, it neither downloads nor reads a model.
void check(const Config& config, bool config_only);

}  // namespace outrider
