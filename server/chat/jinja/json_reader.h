#pragma once

#include <string_view>

#include "server/chat/jinja/value.h"
#include "server/json/tree.h"

// A client's JSON as a template's value. Every string and key in the result is marked.

namespace outrider::jinja {

Value client_value(const JsonTree& json);

// Errors start with `what`.
Value read_client_json(std::string_view json, std::string_view what);

}  // namespace outrider::jinja
