#pragma once

#include <cstddef>
#include <string_view>

#include "core/error.h"

// What one request may hold. docs/limits.md lists these for users. The limits on a chat
// template's work are in server/chat/jinja/budget.h, and those on JSON in server/json/parse.h.

namespace outrider {

inline constexpr size_t kMaxMessageBytes = size_t{16} << 20;
// Of the requests that have not come in whole, on both ports together.
inline constexpr size_t kMaxArrivingBytes = size_t{256} << 20;
// The part of it that HTTP may take. gRPC without room would end even its running calls.
inline constexpr size_t kMaxArrivingHttpBytes = kMaxArrivingBytes - 4 * kMaxMessageBytes;
inline constexpr size_t kMaxTextBytes = size_t{8} << 20;
inline constexpr size_t kMaxChatMessages = 10000;
inline constexpr size_t kMaxChatKwargsBytes = size_t{1} << 20;
inline constexpr size_t kMaxTools = 1024;
inline constexpr size_t kMaxToolNameBytes = 128;
inline constexpr size_t kMaxToolsBytes = size_t{1} << 20;
inline constexpr size_t kMaxStructuredOutputBytes = size_t{1} << 20;
inline constexpr size_t kMaxOutputChoices = 10000;
inline constexpr size_t kMaxWaitingGrammars = 1024;
inline constexpr size_t kMaxDetokenizeIds = size_t{1} << 20;
inline constexpr size_t kMaxAllowedTokenIds = 1024;
inline constexpr size_t kMaxRequestIdBytes = 256;
inline constexpr size_t kMaxStopStrings = 64;
inline constexpr size_t kMaxStopStringBytes = 1024;
// Beyond these, a penalised logit may leave the range of a float.
inline constexpr float kMinRepetitionPenalty = 1e-10F;
inline constexpr float kMaxRepetitionPenalty = 1e10F;

inline void require_at_most(std::string_view field, size_t size, size_t limit,
                            std::string_view unit) {
  require(size <= limit, field, " has ", size, ' ', unit, ", and the limit is ", limit);
}

}  // namespace outrider
