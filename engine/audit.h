#pragma once

#include "engine/resolve.h"

namespace outrider {

// Checks every tensor of the models that a settled config names, and adds up their memory.
void audit_models(Resolution& resolution);

}  // namespace outrider
