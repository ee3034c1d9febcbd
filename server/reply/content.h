#pragma once

#include <string>
#include <vector>

#include "server/reply/tools.h"

namespace outrider {

struct PlacedCall : ToolCall {
  size_t text_offset = 0;  // the bytes of `text` that came before it
};

// How much of each kind a ReplyContent held at some point.
struct ContentPlace {
  size_t reasoning = 0;
  size_t text = 0;
  size_t calls = 0;
};

// A reply, or one step's part of it. Reasoning precedes text and calls. Gemma 4 and gpt-oss may
// reason again later, and `resumptions` marks each place where they do.
struct ReplyContent {
  std::string reasoning;
  std::string text;
  std::vector<PlacedCall> tool_calls;
  std::vector<ContentPlace> resumptions;

  ContentPlace end() const { return {reasoning.size(), text.size(), tool_calls.size()}; }
  void resume_reasoning() { resumptions.push_back(end()); }

  void append(const ReplyContent& next) {
    for (const ContentPlace& place : next.resumptions) {
      resumptions.push_back({reasoning.size() + place.reasoning, text.size() + place.text,
                             tool_calls.size() + place.calls});
    }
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
