#pragma once

#include <string_view>

#include "server/chat/jinja/syntax.h"

namespace outrider::jinja {

// Throws kInvalidArgument, with the line, for bad syntax and for Jinja that we lack.
Statements parse_template(std::string_view source);

}  // namespace outrider::jinja
