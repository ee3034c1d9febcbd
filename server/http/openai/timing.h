#pragma once

#include "server/json/tree.h"
#include "server/metrics/reply_timing.h"

namespace outrider {

// vLLM's `metrics` of a reply with so many tokens. Only a stream has a time to its first content.
JsonTree format_timing(const ReplyTiming& timing, int tokens, bool is_streamed);

}  // namespace outrider
