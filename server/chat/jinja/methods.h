#pragma once

#include <string_view>

#include "server/chat/jinja/invocation.h"

// The methods of strings and dicts. None changes its subject, which the sandbox forbids.

namespace outrider::jinja {

// Null if values of that kind have no such method.
const Builtin* find_method(Value::Kind kind, std::string_view name);
bool is_method_name(std::string_view name);

}  // namespace outrider::jinja
