#pragma once

#include <string_view>

#include "server/chat/jinja/invocation.h"

namespace outrider::jinja {

// Throws if there is no filter of that name.
const Builtin& filter_named(std::string_view name);

}  // namespace outrider::jinja
