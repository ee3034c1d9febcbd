#pragma once

#include <cstddef>

// What one request may hold. docs/limits.md lists these for users. The limits on a chat
// template's work, and on the nesting of its kwargs, are in server/chat/jinja/budget.h.

namespace outrider {

inline constexpr size_t kMaxMessageBytes = size_t{16} << 20;
inline constexpr size_t kMaxTextBytes = size_t{8} << 20;
inline constexpr size_t kMaxChatMessages = 10000;
inline constexpr size_t kMaxChatKwargsBytes = size_t{1} << 20;
inline constexpr size_t kMaxDetokenizeIds = size_t{1} << 20;
inline constexpr size_t kMaxRequestIdBytes = 256;
inline constexpr size_t kMaxStopStrings = 64;
inline constexpr size_t kMaxStopStringBytes = 1024;

}  // namespace outrider
