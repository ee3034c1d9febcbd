#pragma once

#include <string_view>
#include <utility>

#include "core/error.h"
#include "server/text/utf8.h"

namespace outrider {

// What comes before the first zero byte, and what comes after it.
inline std::pair<std::string_view, std::string_view> split_at_zero(std::string_view input) {
  const size_t zero = input.find('\0');
  if (zero == std::string_view::npos) return {input, ""};
  return {input.substr(0, zero), input.substr(zero + 1)};
}

inline bool is_utf8(std::string_view text) {
  try {
    require_utf8(text, "the text");
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace outrider
