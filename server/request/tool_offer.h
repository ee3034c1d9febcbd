#pragma once

#include <span>

#include "server/chat/chat_format.h"
#include "server/reply/syntax.h"
#include "server/request/generation.h"

namespace outrider {

size_t tool_bytes(std::span<const Tool> tools);

// Checks a chat's tools and its choice among them, and fills in the syntax of calls. Under
// tool_choice "none" the model is offered no tools.
void offer_tools(const GenerationRequest& request, const ChatFormat& format, ReplySyntax& syntax);

}  // namespace outrider
