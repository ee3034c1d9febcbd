#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace outrider {

// "; the nearest is CANDIDATE" if `word` may be a misspelling or a part of one, and otherwise "".
std::string suggestion(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace outrider
