#include "server/hub/names.h"

#include <algorithm>
#include <cctype>
#include <random>

namespace outrider {
namespace {

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

bool is_name_part(std::string_view part) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  const auto is_allowed = [&](char c) { return is_word(c) || c == '-' || c == '.'; };
  return !part.empty() && is_word(part.front()) && is_word(part.back()) &&
         std::all_of(part.begin(), part.end(), is_allowed) && !contains(part, "--") &&
         !contains(part, "..");
}

bool is_hex(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace

bool is_model_name(std::string_view text) {
  const size_t slash = text.find('/');
  return is_name_part(text.substr(0, slash)) &&
         (slash == std::string_view::npos || is_name_part(text.substr(slash + 1)));
}

bool is_contained_path(std::string_view text) {
  const auto is_forbidden = [](unsigned char c) { return std::iscntrl(c) != 0 || c == '\\'; };
  if (std::any_of(text.begin(), text.end(), is_forbidden)) return false;
  while (true) {
    const std::string_view part = text.substr(0, text.find('/'));
    if (part.empty() || part == "." || part == "..") return false;
    if (part.size() == text.size()) return true;
    text.remove_prefix(part.size() + 1);
  }
}

bool is_sha1(std::string_view text) { return text.size() == 40 && is_hex(text); }

bool is_sha256(std::string_view text) { return text.size() == 64 && is_hex(text); }

std::string random_suffix() {
  std::random_device entropy;
  return std::to_string(std::uniform_int_distribution<uint64_t>()(entropy));
}

}  // namespace outrider
