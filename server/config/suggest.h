#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace outrider {

// The candidate that the fewest edits make of `word`, ignoring case. There must be a candidate.
std::string nearest(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace outrider
