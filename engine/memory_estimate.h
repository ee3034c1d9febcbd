#pragma once

#include <functional>

#include "engine/resolve.h"

namespace outrider {

// The memory of the checked models under a config that differs at most in its limits.
using MemoryModel = std::function<MemoryEstimate(const EngineConfig&)>;

// Checks every tensor of the models that a settled config names.
MemoryModel check_models(const EngineConfig& config, std::vector<std::string>& notes);

}  // namespace outrider
