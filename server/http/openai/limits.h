#pragma once

#include <cstddef>

// What one request to the OpenAI API may hold, beyond server/request/limits.h. docs/limits.md lists
// these for users.

namespace outrider {

inline constexpr int kMaxBodyDepth = 32;
inline constexpr size_t kMaxBodyValues = size_t{1} << 21;
inline constexpr size_t kMaxStopTokenIds = 1024;
inline constexpr int kMaxChoices = 256;                            // prompts times n
inline constexpr size_t kMaxRepeatedBodyBytes = size_t{64} << 20;  // the body's size times n
// Tokens and their alternatives that have been generated and not yet sent.
inline constexpr size_t kMaxUnsentTokens = size_t{1} << 20;

}  // namespace outrider
