#include "server/config/relaxed_json.h"

#include <algorithm>
#include <string_view>

namespace outrider {
namespace {

bool is_line_end(char letter) { return letter == '\n' || letter == '\r'; }

// 0 if no comment starts `rest`, or if it is never closed: that is for the parser to report.
size_t comment_length(std::string_view rest) {
  if (rest.starts_with("//")) return std::ranges::find_if(rest, is_line_end) - rest.begin();
  const size_t close = rest.starts_with("/*") ? rest.find("*/", 2) : std::string_view::npos;
  return close == std::string_view::npos ? 0 : close + 2;
}

// Of the string or the single character that starts `rest`.
size_t lexeme_length(std::string_view rest) {
  if (rest.front() != '"') return 1;
  size_t end = 1;
  while (end < rest.size() && rest[end] != '"') end += rest[end] == '\\' ? 2 : 1;
  return end + 1;
}

}  // namespace

std::string to_strict_json(std::string text) {
  char* comma = nullptr;  // if that was the last lexeme
  for (size_t at = 0; at < text.size();) {
    const std::string_view rest = std::string_view(text).substr(at);
    char* const next = &text[at];
    const size_t comment = comment_length(rest);
    if (comment == 0 && rest.starts_with("/*")) return text;
    at += comment > 0 ? comment : lexeme_length(rest);
    std::replace_if(
        next, next + comment, [](char letter) { return !is_line_end(letter); }, ' ');
    if (*next == ' ' || *next == '\t' || is_line_end(*next)) continue;
    if (comma != nullptr && (*next == '}' || *next == ']')) *comma = ' ';
    comma = *next == ',' ? next : nullptr;
  }
  if (comma != nullptr) *comma = ' ';
  return text;
}

}  // namespace outrider
