#pragma once

#include "server/chat/jinja/invocation.h"

namespace outrider::jinja {

// Transformers' tojson filter, which is Python's json.dumps. Unlike Jinja's, it keeps the order of
// keys and escapes no HTML.
Value to_json(const Value& subject, const Invocation& call);

}  // namespace outrider::jinja
