#pragma once

#include <span>

#include "server/reply/formats.h"
#include "server/reply/tools.h"

// Tool calls as formats of XGrammar's structural tags. Each tool's parameters must be enforceable.

namespace outrider {

// One call or more, and nothing else.
JsonTree required_calls(const ToolFormat& format, std::span<const ParsedTool> tools,
                        bool is_single);

// Free text, in which an opening marker must be followed by a valid call.
JsonTree text_with_calls(const ToolFormat& format, std::span<const ParsedTool> tools,
                         bool is_single);

}  // namespace outrider
