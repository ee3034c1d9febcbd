#pragma once

#include <string>

#include "engine/options.h"

namespace outrider {

// A name for the conditions of the promise: the build, the model and its formats, the device type,
// the ranks and the verification rule. The drafter and the limits are no part of it.
std::string fingerprint_of(EngineConfig config);

}  // namespace outrider
