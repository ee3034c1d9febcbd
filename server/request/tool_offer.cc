#include "server/request/tool_offer.h"

#include <algorithm>
#include <cctype>

#include "server/json/parse.h"
#include "server/request/limits.h"

namespace outrider {
namespace {

// These names need no escaping in any tool-call format, and cannot spell a marker.
bool is_tool_name(std::string_view name) {
  return !name.empty() && name.size() <= kMaxToolNameBytes &&
         std::ranges::all_of(name, [](unsigned char c) {
           return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.' || c == ':';
         });
}

std::vector<ParsedTool> parse_tools(std::span<const Tool> tools) {
  require_at_most("tools", tools.size(), kMaxTools, "entries");
  require_at_most("tools", tool_bytes(tools), kMaxToolsBytes, "bytes");
  std::vector<ParsedTool> parsed;
  for (const Tool& tool : tools) {
    const std::string name = quote_excerpt(tool.name);
    require(is_tool_name(tool.name), "tools has the name ", name, ", but a name is 1 to ",
            kMaxToolNameBytes, " of A-Z, a-z, 0-9 and _-.:");
    require(find_tool(parsed, tool.name) == nullptr, "tools has the name ", name, " twice");
    const std::string what = concat("tools: the schema of ", name);
    JsonTree schema = tool.parameters.empty() ? JsonObject{} : parse_json(tool.parameters, what);
    require(schema.is_object(), what, " must be a JSON object");
    if (schema.members().empty()) schema.set("type", "object").set("properties", JsonObject{});
    parsed.push_back({tool.name, tool.description, std::move(schema), tool.strict});
  }
  return parsed;
}

}  // namespace

size_t tool_bytes(std::span<const Tool> tools) {
  size_t bytes = 0;
  for (const Tool& tool : tools) {
    bytes += tool.name.size() + tool.description.size() + tool.parameters.size();
  }
  return bytes;
}

void offer_tools(const GenerationRequest& request, const ChatFormat& format, ReplySyntax& syntax) {
  const ToolChoice& choice = request.tool_choice;
  std::vector<ParsedTool> tools = parse_tools(request.tools);
  require(choice.mode != ToolChoice::Mode::kRequired || !tools.empty(),
          "tool_choice asks for a call, but there are no tools");
  require(choice.name.empty() || find_tool(tools, choice.name) != nullptr, "tool_choice names ",
          quote_excerpt(choice.name), ", which is not among the tools");
  if (tools.empty() || choice.mode == ToolChoice::Mode::kNone) return;
  require(format.tools != nullptr,
          "tools are not supported: no format of calls is known for this model; see the server's "
          "config key tool_call_parser");
  syntax.calls = format.tools;
  syntax.tools = std::make_shared<const std::vector<ParsedTool>>(std::move(tools));
  syntax.has_single_call =
      !request.parallel_tool_calls || !choice.name.empty() || format.tools->has_single_call;
}

}  // namespace outrider
