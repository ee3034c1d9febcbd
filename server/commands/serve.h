#pragma once

#include <string>

#include "server/commands/preparation.h"
#include "server/config/config.h"

namespace outrider {

// Serves until SIGTERM or SIGINT. Throws if it cannot start, or once a rank has failed.
// `program` is the path that this program was started as. Call it before starting any thread.
void serve(const Config& config, const std::string& program);

// Logs the resolved config, and what was noted on the way.
void log_preparation(const Preparation& prepared);

}  // namespace outrider
