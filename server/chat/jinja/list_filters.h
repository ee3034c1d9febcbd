#pragma once

#include <span>

#include "server/chat/jinja/invocation.h"

namespace outrider::jinja {

// The filters that go through the items of their subject.
std::span<const Builtin> list_filters();

}  // namespace outrider::jinja
