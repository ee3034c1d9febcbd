#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "server/json/tree.h"

namespace outrider {

// A tree takes many times the memory of its text, and its readers recurse. docs/limits.md lists
// these for users.
inline constexpr size_t kMaxJsonDepth = 32;
inline constexpr size_t kMaxJsonValues = size_t{1} << 21;

// Throws kInvalidArgument, with a message that starts with `what`. A key that is given twice has
// its first place and its last value, as in Python.
JsonTree parse_json(std::string_view text, std::string_view what);

std::optional<JsonTree> try_parse_json(std::string_view text);

}  // namespace outrider
