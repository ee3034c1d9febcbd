#include "server/chat/jinja/lexer.h"

#include <algorithm>
#include <utility>

#include "server/chat/jinja/literals.h"
#include "server/chat/jinja/strings.h"

namespace outrider::jinja {
namespace {

// Like Jinja, also drops a line ending at the very end.
std::string normalize_line_endings(std::string_view source) {
  std::string text;
  for (size_t i = 0; i < source.size(); ++i) {
    if (!source.substr(i).starts_with("\r\n")) text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

// The offset of the next {{, {% or {#, or else the size.
size_t find_tag(std::string_view text) {
  for (size_t i = 0; i + 1 < text.size(); ++i) {
    if (text[i] == '{' && (text[i + 1] == '{' || text[i + 1] == '%' || text[i + 1] == '#'))
      return i;
  }
  return text.size();
}

// Removes and returns a leading '-' or '+', which says whether to trim beside a tag.
char take_modifier(std::string_view& text) {
  return text.starts_with('-') || text.starts_with('+') ? pop_front_bytes(text)[0] : '\0';
}

}  // namespace

Lexer::Lexer(std::string_view source)
    : source_(normalize_line_endings(source)), rest_(source_), counted_(source_.data()) {}

Lexeme Lexer::next() { return closer_.empty() ? next_outside_tag() : next_inside_tag(); }

Lexeme Lexer::next_outside_tag() {
  while (true) {
    start_lexeme();
    const std::string_view text = take_text();
    if (!text.empty()) return {Lexeme::Kind::kText, std::string(text)};
    start_lexeme();
    if (rest_.empty()) return {Lexeme::Kind::kEnd};
    const std::string_view opener = rest_.substr(0, 2);
    rest_.remove_prefix(opener.size());
    take_modifier(rest_);
    if (opener != "{#") {
      closer_ = opener == "{{" ? "}}" : "%}";
      return {Lexeme::Kind::kSymbol, std::string(opener)};
    }
    skip_comment();
  }
}

// Takes all up to the next tag, and returns what that tag leaves of it.
std::string_view Lexer::take_text() {
  const bool starts_line = rest_.data() == source_.data() || rest_.data()[-1] == '\n';
  const std::string_view text = rest_.substr(0, find_tag(rest_));
  rest_.remove_prefix(text.size());
  if (rest_.empty()) return text;
  std::string_view inside = rest_.substr(2);
  const char modifier = take_modifier(inside);
  if (modifier == '-') return strip_space(text, Ends::kRight);
  if (modifier == '+' || rest_.starts_with("{{")) return text;
  const size_t last_line = text.rfind('\n') + 1;  // 0 if there is only one
  const bool is_indent =
      (last_line > 0 || starts_line) && strip_space(text.substr(last_line), Ends::kLeft).empty();
  return is_indent ? text.substr(0, last_line) : text;
}

void Lexer::skip_comment() {
  const size_t end = rest_.find("#}");
  require(end != std::string_view::npos, "a comment is never closed");
  const char modifier = end > 0 ? rest_[end - 1] : '\0';
  rest_.remove_prefix(end + 2);
  trim_after_tag(modifier, /*is_statement=*/true);
}

void Lexer::trim_after_tag(char modifier, bool is_statement) {
  if (modifier == '-') {
    rest_ = strip_space(rest_, Ends::kLeft);
  } else if (is_statement && modifier != '+' && rest_.starts_with('\n')) {
    rest_.remove_prefix(1);
  }
}

Lexeme Lexer::next_inside_tag() {
  rest_ = strip_space(rest_, Ends::kLeft);
  start_lexeme();
  if (rest_.empty()) return {Lexeme::Kind::kEnd};
  const bool is_statement = closer_ == "%}";
  std::string_view after = rest_;
  const char modifier = take_modifier(after);
  if (open_brackets_ == 0 && after.starts_with(closer_) && (is_statement || modifier != '+')) {
    rest_ = after.substr(closer_.size());
    trim_after_tag(modifier, is_statement);
    return {Lexeme::Kind::kSymbol, std::string(std::exchange(closer_, {}))};
  }
  if (rest_[0] == '"' || rest_[0] == '\'') return take_string(rest_);
  // In x.0.1, the numbers are subscripts.
  if (is_digit(rest_[0])) return take_number(rest_, /*may_be_float=*/rest_.data()[-1] != '.');
  return is_name_byte(rest_[0]) ? take_name(rest_) : take_symbol();
}

Lexeme Lexer::take_symbol() {
  for (const std::string_view symbol : {"==", "!=", "<=", ">=", "//", "**"}) {
    if (!rest_.starts_with(symbol)) continue;
    rest_.remove_prefix(symbol.size());
    return {Lexeme::Kind::kSymbol, std::string(symbol)};
  }
  const std::string_view symbol = pop_front_bytes(rest_);
  const auto is_among = [&](std::string_view set) { return set.find(symbol) != set.npos; };
  require(is_among("+-*/%~<>=.,:|()[]{}"), "unexpected character '", symbol, "'");
  if (is_among("([{")) ++open_brackets_;
  if (is_among(")]}")) --open_brackets_;
  return {Lexeme::Kind::kSymbol, std::string(symbol)};
}

void Lexer::start_lexeme() {
  line_ += static_cast<int>(std::count(std::exchange(counted_, rest_.data()), rest_.data(), '\n'));
}

}  // namespace outrider::jinja
