#pragma once

#include <string>

#include "server/chat/jinja/value.h"

namespace outrider::jinja {

// Appends Python's str(value).
void print(const Value& value, TextBuilder& out, Budget& budget);

// Python's str(value), as a string value.
Value to_string(const Value& value, Budget& budget);

// Python's repr(number).
std::string spell_float(double number);

// Appends `text`, with each character for which `escape` returns a spelling replaced by that.
void append_escaped(const MarkedText& text, const std::function<std::string(char32_t)>& escape,
                    TextBuilder& out);

// Such as "\u00e9", for the letter 'u' and 4 digits.
std::string hex_escape(char letter, char32_t code, int digits);

}  // namespace outrider::jinja
