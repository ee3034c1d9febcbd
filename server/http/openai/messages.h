#pragma once

#include <string>

#include "server/json/field.h"
#include "server/request/generation.h"

// The conversation and the tools of a chat completion.

namespace outrider {

std::string read_role(const JsonField& field);

// A mode, or a function by name, as the chat API or the Responses API writes it.
ToolChoice read_tool_choice(JsonField choice);

// All the fields that the template sees.
void read_chat_prompt(JsonField& body, GenerationRequest& request);

}  // namespace outrider
