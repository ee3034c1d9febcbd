#pragma once

// This folder interprets the part of Jinja that chat templates use. lexer.h cuts the source,
// parser.h builds the tree of syntax.h, and this file runs its statements, with evaluator.h for
// expressions. Every string remembers which of its bytes came from the client (marked_text.h), so
// that those never become special tokens, and all work is charged to a Budget (budget.h).

#include "server/chat/jinja/syntax.h"

namespace outrider::jinja {

// Runs a parsed template on a fresh budget. Any number of threads may run one at once. Throws
// kInvalidArgument with the line.
MarkedText render_template(const Statements& statements, const Dict& variables);

}  // namespace outrider::jinja
