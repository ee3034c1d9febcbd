#pragma once

#include <string>

namespace outrider {

// A name from a checkpoint as messages show it: in quotes, with control characters escaped.
std::string quoted_name(const std::string& name);

}  // namespace outrider
