#pragma once

#include "server/config/config.h"

namespace outrider {

// `outrider serve` on any node but 0: joins node 0, and holds this host's ranks for as long as
// node 0 runs. Returns after a clean stop, and throws otherwise.
void serve_as_node(const Config& config);

}  // namespace outrider
