#pragma once

#include <string>

#include "server/json/field.h"
#include "server/request/generation.h"

// The conversation and the tools of a chat completion.

namespace outrider {

std::string read_role(const JsonField& field);
Chat read_messages(const JsonField& messages);

// A mode, or a function by name, as the chat API or the Responses API writes it.
ToolChoice read_tool_choice(JsonField choice);
void read_tool_fields(JsonField& body, GenerationRequest& request);

}  // namespace outrider
