#pragma once

#include <string_view>

#include "server/chat/jinja/lexer.h"

// The lexemes that are spelled as in Python.

namespace outrider::jinja {

inline bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }

inline bool is_name_byte(char byte) {
  return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') || byte == '_' ||
         is_digit(byte);
}

// Each removes its lexeme from the front of `rest`, which must start as one does.
Lexeme take_name(std::string_view& rest);
Lexeme take_number(std::string_view& rest, bool may_be_float);
Lexeme take_string(std::string_view& rest);

}  // namespace outrider::jinja
