#pragma once

#include <deque>

#include "server/chat/jinja/value.h"

namespace outrider::jinja {

// The functions that every template can call, by name. namespace() keeps its results in `owner`.
Dict make_globals(std::deque<Namespace>& owner);

}  // namespace outrider::jinja
