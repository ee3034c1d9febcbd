#include "server/http/anthropic/messages.h"

#include "server/http/anthropic/message_format.h"
#include "server/http/api/fields.h"
#include "server/request/limits.h"
#include "server/request/prompt_tokens.h"

namespace outrider {
namespace {

// Claude Code starts its system prompt with this line, which differs from request to request and
// would spoil the prefix cache.
constexpr std::string_view kBillingLine = "x-anthropic-billing-header";

void append_line(std::string& text, const std::string& line) {
  text += (text.empty() ? "" : "\n") + line;
}

std::string read_system(const JsonField& system) {
  std::string text = read_text(system, {"text"});
  if (text.starts_with(kBillingLine)) text.erase(0, std::min(text.find('\n'), text.size() - 1) + 1);
  return text;
}

ChatMessage read_tool_result(JsonField& block) {
  ChatMessage result{.role = "tool", .tool_call_id = block.take("tool_use_id").as<std::string>()};
  if (const JsonField is_error = block.take("is_error"); is_error && is_error.as<bool>()) {
    result.content = "Error: ";
  }
  if (const JsonField content = block.take("content"))
    result.content += read_text(content, {"text"});
  return result;
}

// Results are blocks of the user's turn here, and messages of their own to a template.
void read_blocks(const JsonField& content, const std::string& role, Chat& chat) {
  ChatMessage turn{.role = role};
  bool has_results = false;
  for (JsonField& block : content.elements(kMaxChatMessages)) {
    const std::string type =
        role == "assistant"
            ? read_part_type(block, {"text", "thinking", "redacted_thinking", "tool_use"})
            : read_part_type(block, {"text", "tool_result"});
    if (type == "text") append_line(turn.content, block.take("text").as<std::string>());
    if (type == "thinking") append_line(turn.reasoning, block.take("thinking").as<std::string>());
    if (type == "tool_use") {
      turn.tool_calls.push_back({.id = block.take("id").as<std::string>(),
                                 .name = block.take("name").as<std::string>(),
                                 .arguments = block.take("input").object_text()});
    }
    if (type == "tool_result") {
      chat.push_back(read_tool_result(block));
      has_results = true;
    }
    block.ignore({"cache_control", "caller", "citations", "data", "parsed_output", "signature"});
    block.finish();
  }
  if (!has_results || !turn.content.empty()) chat.push_back(std::move(turn));
}

Chat read_conversation(JsonField& body) {
  Chat chat;
  if (const JsonField system = body.take("system")) {
    if (std::string text = read_system(system); !text.empty()) {
      chat.push_back({.role = "system", .content = std::move(text)});
    }
  }
  const JsonField messages = body.take("messages");
  for (JsonField& message : messages.elements(kMaxChatMessages)) {
    const std::string role = message.take("role").one_of({"user", "assistant", "system"});
    if (const JsonField content = message.take("content"); content.json().is_string()) {
      chat.push_back({.role = role, .content = content.as<std::string>()});
    } else {
      read_blocks(content, role, chat);
    }
    message.finish();
  }
  messages.check(!messages.json().list().empty(), "is empty");
  return chat;
}

void read_anthropic_tools(JsonField& body, GenerationRequest& request) {
  if (const JsonField tools = body.take("tools")) {
    for (JsonField& tool : tools.elements(kMaxTools)) {
      if (const JsonField type = tool.take("type")) {
        const auto name = type.as<std::string>();
        type.check(name == "custom", '\'', excerpt(name),
                   "' is not supported: this server has no tools of its own; describe one by its "
                   "input_schema, and run it in the client");
      }
      request.tools.push_back(read_tool(tool, "input_schema"));
      tool.ignore({"cache_control", "defer_loading", "eager_input_streaming"});
      tool.finish();
    }
  }
  JsonField choice = body.take("tool_choice");
  if (!choice) return;
  using enum ToolChoice::Mode;
  const std::string type = choice.take("type").one_of({"auto", "none", "any", "tool"});
  request.tool_choice.mode = type == "auto" ? kAuto : (type == "none" ? kNone : kRequired);
  if (type == "tool") request.tool_choice.name = choice.take("name").as<std::string>();
  bool is_single = false;
  choice.take("disable_parallel_tool_use").read(is_single);
  request.parallel_tool_calls = !is_single;
  choice.finish();
}

void read_output_format(JsonField format, GenerationRequest& request) {
  if (!format) return;
  format.take("type").one_of({"json_schema"});
  set_json_schema(format.take("schema"), request);
  format.finish();
}

// As in Anthropic's API, thinking is off unless it is asked for. "adaptive" leaves it to the
// template and the server's defaults, unless there is an effort.
void read_thinking(JsonField thinking, GenerationRequest& request) {
  const std::string type =
      thinking ? thinking.take("type").one_of({"enabled", "adaptive", "disabled"}) : "disabled";
  if (type == "disabled") request.reasoning_effort = "none";
  if (type == "enabled" && request.reasoning_effort.empty()) request.reasoning_effort = "high";
  if (!thinking) return;
  if (const JsonField budget = thinking.take("budget_tokens")) {
    budget.check(budget.as<int>() > 0, "must be positive");
    request.reasoning_budget = budget.as<int>();
  }
  thinking.ignore({"display"});
  thinking.finish();
}

GenerationRequest read_prompt_fields(JsonField& body, const ServedModel& model) {
  GenerationRequest request = read_common_fields(body, model);
  body.refuse_unless("container", {});
  body.refuse_unless("mcp_servers", {JsonList{}});
  body.ignore({"cache_control", "context_management"});
  Chat chat = read_conversation(body);
  request.continue_final_message = chat.back().role == "assistant";
  request.prompts.emplace_back(std::move(chat));
  request.folds_system_messages = true;
  read_template_kwargs(body, request);
  read_anthropic_tools(body, request);
  read_output_format(body.take("output_format"), request);
  if (JsonField config = body.take("output_config")) {
    config.take("effort").read(request.reasoning_effort);
    read_output_format(config.take("format"), request);
    config.finish();
  }
  read_thinking(body.take("thinking"), request);
  return request;
}

}  // namespace

ApiCall read_messages_request(JsonField& body, const ServedModel& model) {
  ApiCall call{.request = read_prompt_fields(body, model)};
  body.take("max_tokens").read(call.request.max_tokens);
  call.request.stop = read_stop_strings(body.take("stop_sequences"));
  body.take("stream").read(call.stream);
  call.format = std::make_unique<MessageFormat>(call.request.request_id, model);
  return call;
}

ApiCall count_message_tokens(JsonField& body, const ServedModel& model) {
  const uint64_t tokens = tokens_of_prompt(read_prompt_fields(body, model), model).size();
  return {.answer = JsonTree(JsonObject{{"input_tokens", tokens}})};
}

}  // namespace outrider
