#pragma once

#include "server/chat/jinja/value.h"

// Jinja's Markup strings, which the `safe` filter makes. Templates are rendered without
// autoescaping, so they differ from other strings mainly under +.

namespace outrider::jinja {

Value as_markup(const Value& value, Budget& budget);

// For two strings of which at least one is markup. Escapes the HTML in the other.
Value add_markup(const Value& left, const Value& right, Budget& budget);

}  // namespace outrider::jinja
