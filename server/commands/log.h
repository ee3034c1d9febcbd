#pragma once

#include "server/config/config.h"

namespace outrider {

// Sends spdlog's default logger to stderr, in the form that the parent process chose, if any.
void start_log();

// For this process, gRPC's messages and the ranks. Call it before any thread starts.
void configure_log(LogLevel level, LogFormat format);

}  // namespace outrider
