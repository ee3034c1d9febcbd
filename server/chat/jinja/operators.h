#pragma once

#include <string_view>

#include "server/chat/jinja/value.h"

// Python's operators, except that an integer which outgrows 64 bits is an error.

namespace outrider::jinja {

// `symbol` is an arithmetic operator, a comparison, "~", "in" or "not in".
Value apply_operator(std::string_view symbol, const Value& left, const Value& right,
                     Budget& budget);

Value add(const Value& left, const Value& right, Budget& budget);
Value multiply(const Value& left, const Value& right, Budget& budget);
Value negate(const Value& operand);

}  // namespace outrider::jinja
