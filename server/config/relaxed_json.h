#pragma once

#include <string>

namespace outrider {

// Overwrites comments and trailing commas with spaces, so that lines and columns keep their
// numbers.
std::string to_strict_json(std::string text);

}  // namespace outrider
