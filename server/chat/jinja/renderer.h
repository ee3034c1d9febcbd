#pragma once

#include "server/chat/jinja/syntax.h"

namespace outrider::jinja {

// Runs a parsed template on a fresh budget. Any number of threads may run one at once. Throws
// kInvalidArgument with the line.
MarkedText render_template(const Statements& statements, const Dict& variables);

}  // namespace outrider::jinja
