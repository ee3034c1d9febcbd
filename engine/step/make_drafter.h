#pragma once

#include <memory>

#include "engine/draft/drafter.h"

namespace outrider {

// The drafter that the config names, or null.
std::unique_ptr<Drafter> make_drafter(const DrafterParts& parts);

}  // namespace outrider
