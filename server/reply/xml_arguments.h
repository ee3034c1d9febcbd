#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "server/reply/tools.h"

namespace outrider {

inline constexpr std::string_view kFunctionOpen = "<function=";
inline constexpr std::string_view kFunctionClose = "</function>";
inline constexpr std::string_view kParameterOpen = "<parameter=";
inline constexpr std::string_view kParameterClose = "</parameter>";

// Reads a <function=N> element. Its values are raw text, so the tool's schema decides their types.
// One that does not convert stays a string.
std::optional<ToolCall> read_xml_call(std::string_view element, std::span<const ParsedTool> tools);

}  // namespace outrider
