#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace outrider {

// Printable ASCII without spaces: what a secret must be, for a header to carry it unchanged.
inline bool is_plain_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return c > ' ' && c <= '~'; });
}

inline std::string to_lower_ascii(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

}  // namespace outrider
