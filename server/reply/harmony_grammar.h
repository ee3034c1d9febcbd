#pragma once

#include <span>

#include "server/reply/tools.h"

namespace outrider {

struct HarmonyRules {
  bool may_reason = true;
  std::span<const ParsedTool> tools;  // with enforceable parameters
  bool must_call = false;
  const JsonTree* answer = nullptr;  // the format of the final message; null for any text
};

// A whole reply in Harmony, as a format of XGrammar's structural tags: perhaps a thought, and then
// one call or the final message. The stop token, <|call|> or <|return|>, is no part of it.
JsonTree harmony_reply(const HarmonyRules& rules);

}  // namespace outrider
