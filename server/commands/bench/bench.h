#pragma once

#include <ostream>

#include "outrider/v1/generation.pb.h"
#include "server/commands/bench/options.h"
#include "server/commands/endpoint.h"

namespace outrider {

// Load-tests a server: one run for each concurrency and draft length. `settings` holds the fields
// that all requests share, and the first request's seed.
void bench(const Endpoint& endpoint, const BenchOptions& options,
           const v1::GenerateRequest& settings, std::ostream& table);

}  // namespace outrider
