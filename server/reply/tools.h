#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>

#include "server/json/tree.h"

namespace outrider {

// A function that the model may call.
struct ParsedTool {
  std::string name;
  std::string description;
  JsonTree parameters;  // a JSON Schema
  bool strict = false;
};

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // a JSON object
};

inline const ParsedTool* find_tool(std::span<const ParsedTool> tools, std::string_view name) {
  const auto found = std::ranges::find(tools, name, &ParsedTool::name);
  return found != tools.end() ? &*found : nullptr;
}

}  // namespace outrider
