#include "server/commands/terminal.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <cctype>

namespace outrider {

std::string printable(std::string_view text) {
  const auto byte = [&](size_t i) { return i < text.size() ? static_cast<uint8_t>(text[i]) : 0; };
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool is_c0 = (byte(i) < 0x20 && text[i] != '\n' && text[i] != '\t') || byte(i) == 0x7F;
    const bool is_c1 = byte(i) == 0xC2 && byte(i + 1) >= 0x80 && byte(i + 1) < 0xA0;
    if (is_c1) ++i;  // the second byte is the code point
    if (is_c0 || is_c1) {
      result += fmt::format("\\x{:02x}", byte(i));
    } else {
      result += text[i];
    }
  }
  return result;
}

std::string shell_word(std::string_view word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("/._-:").find(c) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return std::string(word);
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

}  // namespace outrider
