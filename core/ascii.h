#pragma once

#include <algorithm>
#include <string_view>

namespace outrider {

// Printable ASCII without spaces: what a secret must be, for a header to carry it unchanged.
inline bool is_plain_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return c > ' ' && c <= '~'; });
}

}  // namespace outrider
