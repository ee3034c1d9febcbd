#pragma once

#include "server/chat/jinja/syntax.h"

namespace outrider::jinja {

// Throws if this one node is Jinja that we lack. The parser asks, so that such a template fails
// when it is loaded, and not when a request first reaches that branch.
void require_supported(const Expression& expression);

}  // namespace outrider::jinja
