#pragma once

#include <string_view>

#include "server/chat/jinja/value.h"

namespace outrider::jinja {

// Reads a client's JSON, so every string and key in the result is marked. Errors start with `what`.
Value read_client_json(std::string_view json, std::string_view what);

}  // namespace outrider::jinja
