#include "server/http/openai/messages.h"

#include "server/http/api/fields.h"
#include "server/request/limits.h"

namespace outrider {
namespace {

ToolCall read_tool_call(JsonField& entry) {
  if (const JsonField type = entry.take("type")) type.one_of({"function"});
  JsonField function = entry.take("function");
  ToolCall call{.name = function.take("name").as<std::string>()};
  entry.take("id").read(call.id);
  if (const JsonField arguments = function.take("arguments"); arguments.json().is_object()) {
    call.arguments = arguments.object_text();
  } else {
    arguments.read(call.arguments);
  }
  // What OpenAI's package adds to a call, and sends back with it.
  function.ignore({"parsed_arguments"});
  entry.ignore({"index"});
  function.finish();
  entry.finish();
  return call;
}

ChatMessage read_message(JsonField& fields) {
  ChatMessage message{.role = read_role(fields.take("role"))};
  if (const JsonField content = fields.take("content"); content || message.role != "assistant") {
    message.content = read_text(content, {"text"});
  }
  fields.take("name").read(message.name);
  fields.take("reasoning_content").read(message.reasoning);
  fields.take("reasoning").read(message.reasoning);
  if (const JsonField id = fields.take("tool_call_id"); id || message.role == "tool") {
    message.tool_call_id = id.as<std::string>();
  }
  if (const JsonField calls = fields.take("tool_calls")) {
    for (JsonField& call : calls.elements(kMaxTools)) {
      message.tool_calls.push_back(read_tool_call(call));
    }
  }
  for (const char* key : {"audio", "function_call"}) fields.refuse_unless(key, {});
  fields.ignore({"annotations", "cache_control", "parsed", "refusal"});
  fields.finish();
  return message;
}

Chat read_messages(const JsonField& messages) {
  Chat chat;
  for (JsonField& message : messages.elements(kMaxChatMessages)) {
    chat.push_back(read_message(message));
  }
  return chat;
}

void read_tool_fields(JsonField& body, GenerationRequest& request) {
  if (const JsonField tools = body.take("tools")) {
    for (JsonField& tool : tools.elements(kMaxTools)) {
      tool.take("type").one_of({"function"});
      JsonField function = tool.take("function");
      request.tools.push_back(read_tool(function, "parameters"));
      function.finish();
      tool.ignore({"cache_control"});
      tool.finish();
    }
  }
  request.tool_choice = read_tool_choice(body.take("tool_choice"));
  body.take("parallel_tool_calls").read(request.parallel_tool_calls);
}

}  // namespace

std::string read_role(const JsonField& field) {
  const auto role = field.as<std::string>();
  field.check(role != "function", R"("function" is not supported; use "tool")");
  return role == "developer" ? "system" : role;  // OpenAI's new name, which few templates know
}

ToolChoice read_tool_choice(JsonField choice) {
  using enum ToolChoice::Mode;
  if (!choice) return {};
  if (!choice.json().is_object()) {
    const std::string mode = choice.one_of({"auto", "none", "required"});
    return {.mode = mode == "auto" ? kAuto : (mode == "none" ? kNone : kRequired)};
  }
  choice.take("type").one_of({"function"});
  JsonField function = choice.take("function");
  const JsonField name = (function ? function : choice).take("name");
  name.check(!name.as<std::string>().empty(), "is empty");
  choice.finish();
  return {.mode = kRequired, .name = name.as<std::string>()};
}

void read_chat_prompt(JsonField& body, GenerationRequest& request) {
  request.prompts.emplace_back(read_messages(body.take("messages")));
  read_template_kwargs(body, request);
  read_tool_fields(body, request);
  body.take("continue_final_message").read(request.continue_final_message);
  body.take("add_generation_prompt").read(request.add_generation_prompt);
  body.take("reasoning_effort").read(request.reasoning_effort);
}

}  // namespace outrider
