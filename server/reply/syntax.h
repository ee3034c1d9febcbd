#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "server/reply/formats.h"
#include "server/reply/tools.h"

namespace outrider {

// Whether the rendered prompt ends before, inside or after the reasoning.
enum class ReasoningStart : uint8_t {
  kMayOpen,  // the reply may begin with the opening marker
  kOpen,     // the template has written that
  kClosed,   // thinking is off, or the reply continues an answer
};

// What to look for in the replies to one request. By default, all is text.
struct ReplySyntax {
  bool is_harmony = false;  // then kClosed means that the reply continues a final message
  const ReasoningFormat* reasoning = nullptr;
  ReasoningStart reasoning_start = ReasoningStart::kClosed;
  std::optional<int> reasoning_budget;  // the reply ends if its thought is still open after so many
  const ToolFormat* calls = nullptr;
  std::shared_ptr<const std::vector<ParsedTool>> tools;  // set if `calls` is
  bool has_single_call = false;
  bool begins_text = false;  // as a new message does, so a tokenizer's leading space is dropped
};

}  // namespace outrider
