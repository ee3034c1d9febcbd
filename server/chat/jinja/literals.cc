#include "server/chat/jinja/literals.h"

#include <algorithm>
#include <charconv>

#include "server/chat/jinja/budget.h"
#include "server/text/utf8.h"

namespace outrider::jinja {
namespace {

// Moves `prefix` and the digits after it to `number`, if there are any.
bool take_digits(std::string_view& rest, std::string_view prefix, std::string& number) {
  const size_t at = prefix.size();
  if (!rest.starts_with(prefix) || rest.size() == at || !is_digit(rest[at])) return false;
  number += prefix;
  for (rest.remove_prefix(at); !rest.empty(); rest.remove_prefix(1)) {
    if (is_digit(rest[0])) {
      number += rest[0];
    } else if (rest[0] != '_' || rest.size() == 1 || !is_digit(rest[1])) {
      break;
    }
  }
  return true;
}

char32_t take_code(std::string_view& rest, int base, ptrdiff_t min_digits, size_t max_digits) {
  const std::string_view digits = rest.substr(0, max_digits);
  uint32_t code = 0;
  const ptrdiff_t count =
      std::from_chars(digits.begin(), digits.end(), code, base).ptr - digits.begin();
  require(count >= min_digits && code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF),
          "a string has an escape that spells no character");
  rest.remove_prefix(count);
  return code;
}

// `rest` starts behind the backslash.
void take_escape(std::string_view& rest, std::string& text) {
  const char letter = rest[0];
  require(letter != 'N', "the escape \\N is not supported");
  if (letter >= '0' && letter <= '7') return append_character(text, take_code(rest, 8, 1, 3));
  rest.remove_prefix(1);
  if (letter == 'x') return append_character(text, take_code(rest, 16, 2, 2));
  if (letter == 'u') return append_character(text, take_code(rest, 16, 4, 4));
  if (letter == 'U') return append_character(text, take_code(rest, 16, 8, 8));
  if (const size_t at = std::string_view("abfnrtv\\'\"").find(letter);
      at != std::string_view::npos) {
    text += "\a\b\f\n\r\t\v\\'\""[at];
  } else if (letter != '\n') {
    text += {'\\', letter};
  }
}

}  // namespace

Lexeme take_name(std::string_view& rest) {
  std::string name(rest.begin(), std::find_if_not(rest.begin(), rest.end(), is_name_byte));
  require(name.size() <= kMaxNameBytes, "a name is longer than ", kMaxNameBytes, " bytes");
  rest.remove_prefix(name.size());
  return {Lexeme::Kind::kName, std::move(name)};
}

Lexeme take_number(std::string_view& rest, bool may_be_float) {
  Lexeme number{Lexeme::Kind::kInteger};
  take_digits(rest, "", number.text);
  if (!may_be_float) return number;
  if (take_digits(rest, ".", number.text)) number.kind = Lexeme::Kind::kFloat;
  for (const std::string_view exponent : {"e", "e+", "e-", "E", "E+", "E-"}) {
    if (take_digits(rest, exponent, number.text)) return {Lexeme::Kind::kFloat, number.text};
  }
  return number;
}

Lexeme take_string(std::string_view& rest) {
  const char quote = rest[0];
  std::string text;
  for (rest.remove_prefix(1); !rest.empty();) {
    const char byte = rest[0];
    rest.remove_prefix(1);
    if (byte == quote) return {Lexeme::Kind::kString, std::move(text)};
    if (byte == '\\' && !rest.empty()) {
      take_escape(rest, text);
    } else {
      text += byte;
    }
  }
  fail(ErrorCode::kInvalidArgument, "a string is never closed");
}

}  // namespace outrider::jinja
