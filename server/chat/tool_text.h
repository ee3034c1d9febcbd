#pragma once

#include <span>
#include <string>
#include <string_view>

#include "server/chat/jinja/marked_text.h"
#include "server/reply/formats.h"
#include "server/reply/tools.h"

// The text of tools, calls and results, for templates that would drop them.

namespace outrider {

// Without the last sentence, a model that has not been trained for tools repeats its call.
inline constexpr std::string_view kResultOpen = "The function returned: ";
inline constexpr std::string_view kResultClose =
    "\nIf that is enough, answer my question in words.";

// As OpenAI's chat API has it, which is what templates expect.
JsonTree tool_as_json(const ParsedTool& tool, bool needs_description = false);

// Instructions for the system message. Empty without tools or a format.
std::string describe_tools(std::span<const ParsedTool> tools, const ToolFormat* format);

// Each call is {"function": {"name": N, "arguments": {...}}}. Only the markers are trusted text.
void write_calls(const JsonList& calls, const ToolFormat& format, jinja::TextBuilder& text);

}  // namespace outrider
