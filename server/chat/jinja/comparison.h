#pragma once

#include <compare>

#include "server/chat/jinja/value.h"

// Python's ==, < and `in`. Marks make no difference to them.

namespace outrider::jinja {

bool equals(const Value& left, const Value& right, Budget& budget);
// Throws for values that have no order.
std::partial_ordering compare(const Value& left, const Value& right, Budget& budget);
bool contains(const Value& container, const Value& item, Budget& budget);

}  // namespace outrider::jinja
