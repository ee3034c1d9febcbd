#pragma once

#include <string>

#include "server/config/config.h"

namespace outrider {

// Serves until SIGTERM or SIGINT. Throws if it cannot start, or once a rank has failed.
// `program` is the path that this program was started as. Call it before starting any thread.
void serve(const Config& config, const std::string& program);

}  // namespace outrider
