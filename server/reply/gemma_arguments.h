#pragma once

#include <optional>
#include <string_view>

#include "engine/grammar/grammar.h"
#include "server/reply/tools.h"

// Gemma 4 writes call:N{K:V}. That is JSON, but a key has no quotes, and a string is raw text
// between two special tokens.

namespace outrider {

inline constexpr std::string_view kGemmaCall = "call:";

// `quote` is kGemmaQuote as it stands in `text`, which MarkerCodes decides.
std::optional<ToolCall> read_gemma_call(std::string_view text, std::string_view quote);

// Whether the key is read back as it was written.
bool is_bare_key(std::string_view key);

}  // namespace outrider
