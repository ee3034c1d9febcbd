#pragma once

#include <cstddef>

// What one HTTP request may hold, beyond server/request/limits.h. docs/limits.md lists these for
// users.

namespace outrider {

inline constexpr size_t kMaxStopTokenIds = 1024;
inline constexpr int kMaxChoices = 256;                            // prompts times n
inline constexpr size_t kMaxRepeatedBodyBytes = size_t{64} << 20;  // the body's size times n
// Tokens and their alternatives that have been generated and not yet sent.
inline constexpr size_t kMaxUnsentTokens = size_t{1} << 20;
// Over all choices: the prompt tokens that a reply repeats, and those that it scores, with their
// alternatives.
inline constexpr size_t kMaxEchoedTokens = size_t{1} << 23;
inline constexpr size_t kMaxScoredTokens = size_t{1} << 20;

}  // namespace outrider
