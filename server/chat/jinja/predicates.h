#pragma once

#include <string_view>

#include "server/chat/jinja/invocation.h"

namespace outrider::jinja {

// What Jinja calls a test, as in `x is defined`. Throws if there is none of that name.
const Builtin& test_named(std::string_view name);

}  // namespace outrider::jinja
