#pragma once

#include <string>
#include <vector>

#include "server/reply/tools.h"

namespace outrider {

struct ChatMessage {
  std::string role;
  std::string content;
  std::string name;
  std::string reasoning;             // an assistant's
  std::vector<ToolCall> tool_calls;  // an assistant's
  std::string tool_call_id;          // of the call that this message answers
};

using Chat = std::vector<ChatMessage>;

}  // namespace outrider
