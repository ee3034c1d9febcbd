#pragma once

#include <string>
#include <vector>

#include "server/reply/formats.h"

namespace outrider {

// The config keys with these names. The parser "auto" is detected, and "none" is off.
struct ChatSettings {
  std::string tool_call_parser = "auto";
  std::string reasoning_parser = "auto";
  std::string default_chat_template_kwargs;  // a JSON object, or empty
};

// Throws kInvalidArgument with the key at fault.
void validate(const ChatSettings& settings);

// What a template does with tools and reasoning. The server makes up for what it leaves out. The
// defaults leave all to the template.
struct ChatFormat {
  const ToolFormat* tools = nullptr;  // without one, a request with tools is refused
  const ReasoningFormat* reasoning = nullptr;
  bool is_harmony = false;
  bool lists_tools = true;
  bool needs_descriptions = false;  // it fails on a tool that has none
  bool renders_calls = true;
  bool renders_results = true;
  bool misplaces_text = false;  // it puts what was said before a call behind the results
  bool takes_late_system_message = true;
  std::vector<std::string> refused_efforts;  // values of reasoning_effort
};

// A line for the log.
std::string describe(const ChatFormat& format);

}  // namespace outrider
