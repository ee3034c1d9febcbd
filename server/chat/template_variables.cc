#include "server/chat/template_variables.h"

#include <algorithm>
#include <cstdlib>
#include <iomanip>
#include <map>

#include "server/chat/history.h"
#include "server/chat/jinja/json_reader.h"
#include "server/chat/tool_text.h"
#include "server/json/field.h"
#include "server/json/parse.h"
#include "server/text/utf8.h"

namespace outrider {
namespace {

using jinja::MarkedText;

// Some templates spell a special token as '<|' + role + '|>', so the usual roles are trusted.
MarkedText mark_role(const std::string& role) {
  for (const char* usual : {"system", "developer", "user", "assistant", "tool", "ipython"}) {
    if (role == usual) return MarkedText(role);
  }
  return MarkedText::from_client(role);
}

MarkedText client_text(std::string text, std::string_view what) {
  require_utf8(text, what);
  return MarkedText::from_client(std::move(text));
}

// Templates want the arguments as an object.
JsonTree call_as_json(const ToolCall& call, const std::string& id) {
  const std::string what =
      concat("the arguments of the call ", quote_excerpt(call.id), " in messages");
  JsonTree arguments = call.arguments.empty() ? JsonObject{} : parse_json(call.arguments, what);
  require(arguments.is_object(), what, " must be a JSON object");
  JsonTree function = JsonObject{{"name", call.name}};
  function.set("arguments", std::move(arguments));
  JsonTree whole = JsonObject{{"id", id}, {"type", "function"}};
  whole.set("function", std::move(function));
  return whole;
}

// Harmony's template refuses a call that has both reasoning and text, though the model writes both.
// As a part of the thought, the text comes out as the message that it was.
MarkedText with_preamble(const MarkedText& thought, const MarkedText& text) {
  jinja::Budget budget;
  jinja::TextBuilder both(budget);
  both.append(thought);
  both.append(
      concat(harmony::kNextMessage, harmony::kChannel, harmony::kCommentary, harmony::kMessage));
  both.append(text);
  return both.finish();
}

// Makes each message's dict, and writes into its content what the template would drop.
class MessageWriter {
 public:
  explicit MessageWriter(const ChatFormat& format) : format_(format) {}

  jinja::Value write(const ChatMessage& message, std::string_view tools_text,
                     std::string_view continuation_tag) {
    jinja::Dict fields;
    const bool is_result = !message.tool_call_id.empty();
    const bool wraps_result = is_result && !format_.renders_results;
    fields.set(role_key_, mark_role(wraps_result ? "user" : message.role));

    jinja::Budget budget;
    jinja::TextBuilder content(budget);
    if (wraps_result) content.append(kResultOpen);
    const bool has_preamble = format_.is_harmony && !message.tool_calls.empty() &&
                              !message.content.empty() && !message.reasoning.empty();
    const MarkedText said = client_text(message.content, "a content in messages");
    if (!has_preamble) content.append(said);
    if (wraps_result) content.append(kResultClose);
    if (!tools_text.empty()) {
      content.append(message.content.empty() ? "" : "\n\n");
      content.append(MarkedText::from_client(std::string(tools_text)));
    }
    JsonList calls;
    for (const ToolCall& call : message.tool_calls)
      calls.push_back(call_as_json(call, id(call.id)));
    if (!calls.empty() && !format_.renders_calls) {
      require(format_.tools != nullptr,
              "messages hold tool_calls, which this model has no format for");
      content.append(message.content.empty() ? "" : format_.tools->separator);
      write_calls(std::exchange(calls, {}), *format_.tools, content);
    }
    content.append(continuation_tag);
    fields.set(content_key_, content.finish());

    if (!calls.empty()) fields.set("tool_calls", jinja::client_value(std::move(calls)));
    if (is_result)
      fields.set("tool_call_id", client_text(id(message.tool_call_id), "tool_call_id"));
    if (!message.name.empty()) fields.set("name", client_text(message.name, "a name in messages"));
    if (!message.reasoning.empty()) {
      MarkedText thought = client_text(message.reasoning, "a reasoning in messages");
      const jinja::Value reasoning =
          has_preamble ? with_preamble(thought, said) : std::move(thought);
      for (const char* key : {"reasoning_content", "reasoning", "thinking"})
        fields.set(key, reasoning);
    }
    return fields;
  }

 private:
  // Numbering them keeps the prompt the same from run to run.
  std::string id(const std::string& given) {
    if (format_.tools == nullptr || !format_.tools->has_short_ids) return given;
    const size_t number = numbers_.emplace(given, numbers_.size()).first->second;
    return concat('c', std::setw(8), std::setfill('0'), number);
  }

  const ChatFormat& format_;
  const jinja::Value role_key_ = "role";
  const jinja::Value content_key_ = "content";
  std::map<std::string, size_t> numbers_;
};

jinja::List message_values(const Chat& chat, const ChatOptions& options, const ChatFormat& format) {
  MessageWriter writer(format);
  jinja::List messages;
  std::string tools_text = format.lists_tools ? "" : describe_tools(options.tools, format.tools);
  if (!tools_text.empty() && chat.front().role != "system") {
    messages.items.push_back(writer.write({.role = "system"}, std::exchange(tools_text, {}), ""));
  }
  for (const ChatMessage& message : chat) {
    require_utf8(message.role, "a role in messages");
    const bool is_open = options.continue_final_message && &message == &chat.back();
    messages.items.push_back(
        writer.write(message, std::exchange(tools_text, {}), is_open ? kContinuationTag : ""));
  }
  return messages;
}

// Templates know only some of the levels, so the nearest serves, and of two the higher.
void add_reasoning_effort(std::string_view effort, const ChatFormat& format,
                          jinja::Dict& variables) {
  const auto* const asked = std::ranges::find(kReasoningEfforts, effort);
  require(asked != kReasoningEfforts.end(), "reasoning_effort ", quote_excerpt(effort),
          " is not one of none, minimal, low, medium, high, xhigh and max");
  variables.set("enable_thinking", effort != "none");
  const std::string_view* nearest = nullptr;
  for (const std::string_view& level : kReasoningEfforts) {
    // gpt-oss has no switch, so its lowest level stands for none.
    if ((level == "none") != (effort == "none") && !format.is_harmony) continue;
    if (std::ranges::count(format.refused_efforts, level) > 0) continue;
    if (nearest == nullptr || std::abs(&level - asked) <= std::abs(nearest - asked))
      nearest = &level;
  }
  if (nearest != nullptr) variables.set("reasoning_effort", MarkedText(std::string(*nearest)));
}

}  // namespace

void add_kwargs(std::string_view json, std::string_view what, jinja::Dict& variables) {
  if (json.empty()) return;
  const jinja::Value kwargs = jinja::read_client_json(json, what);
  require(kwargs.is(jinja::Value::Kind::kDict), what, " must be a JSON object");
  for (const std::string_view reserved :
       {"messages", "add_generation_prompt", "continue_final_message", "chat_template"}) {
    require(!kwargs.dict().find(reserved), what, " cannot set ", reserved);
  }
  for (const auto& [name, value] : kwargs.dict().entries()) variables.set(name, value);
}

void add_request_variables(const Chat& chat, const ChatOptions& options, const ChatFormat& format,
                           jinja::Dict& variables) {
  if (!options.reasoning_effort.empty()) {
    add_reasoning_effort(options.reasoning_effort, format, variables);
  }
  add_kwargs(options.kwargs_json, "chat_template_kwargs", variables);
  if (!options.tools.empty()) {
    JsonList tools;
    for (const ParsedTool& tool : options.tools) {
      tools.push_back(tool_as_json(tool, format.needs_descriptions));
    }
    variables.set("tools", jinja::client_value(std::move(tools)));
  }
  const std::optional<Chat> fitted = rearranged(chat, options, format);
  variables.set("messages", message_values(fitted ? *fitted : chat, options, format));
  variables.set("add_generation_prompt", options.add_generation_prompt);
}

}  // namespace outrider
