#pragma once

#include <string>
#include <vector>

#include "server/reply/tools.h"

namespace outrider {

struct PlacedCall : ToolCall {
  size_t text_offset = 0;  // the bytes of `text` that came before it
};

// A reply, or a stretch of one. Reasoning comes before all else.
struct ReplyContent {
  std::string reasoning;
  std::string text;
  std::vector<PlacedCall> tool_calls;

  void append(const ReplyContent& next) {
    for (const PlacedCall& call : next.tool_calls) {
      tool_calls.emplace_back(call).text_offset += text.size();
    }
    reasoning += next.reasoning;
    text += next.text;
  }
};

// The prefix, and then 32 random hexadecimal digits.
std::string random_id(std::string_view prefix);

}  // namespace outrider
