#include "server/text/sentencepiece.h"

#include <charconv>

#include "server/text/utf8.h"

namespace outrider {
namespace {

// Older files have only add_prefix_space.
Metaspace::Prepend read_prepend_scheme(const JsonNode& node) {
  using enum Metaspace::Prepend;
  const JsonNode scheme = node["prepend_scheme"];
  const bool adds_space = node["add_prefix_space"].flag_or(true);
  if (scheme.is_null()) return adds_space ? kAlways : kNever;
  if (scheme.string() == "never") return kNever;
  scheme.check(adds_space, "contradicts add_prefix_space");
  if (scheme.string() == "always") return kAlways;
  if (scheme.string() == "first") return kFirst;
  scheme.reject_as_unsupported();
}

bool is_one_character(std::string_view text) {
  if (text.empty()) return false;
  pop_front_character(text);
  return text.empty();
}

}  // namespace

Metaspace read_metaspace(const JsonNode& node) {
  const JsonNode replacement = node["replacement"];
  replacement.check(is_one_character(replacement.string()), "must be one character");
  return {.replacement = std::string(replacement.string()),
          .prepend = read_prepend_scheme(node),
          .split = node["split"].flag_or(true)};
}

std::string fallback_of_byte(char byte) {
  constexpr std::string_view kHexDigits = "0123456789ABCDEF";
  const auto value = static_cast<uint8_t>(byte);
  return {'<', '0', 'x', kHexDigits[value / 16], kHexDigits[value % 16], '>'};
}

std::optional<char> byte_of_fallback(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) return {};
  uint8_t value = 0;
  if (std::from_chars(&spelling[3], &spelling[5], value, 16).ptr != &spelling[5]) return {};
  return static_cast<char>(value);
}

std::string replace_all(std::string_view text, std::string_view wanted,
                        std::string_view replacement) {
  std::string result;
  for (size_t at = text.find(wanted); at != std::string_view::npos; at = text.find(wanted)) {
    result.append(text.substr(0, at)).append(replacement);
    text.remove_prefix(at + wanted.size());
  }
  return result.append(text);
}

}  // namespace outrider
