#include "server/http/openai/responses.h"

#include "server/http/api/fields.h"
#include "server/http/openai/messages.h"
#include "server/http/openai/response_format.h"
#include "server/request/limits.h"

namespace outrider {
namespace {

constexpr const char* kNothingIsStored =
    "is not supported, since nothing is stored; send the whole conversation as input";

// An assistant's reasoning, text and calls are items of their own here, and one turn to a template.
ChatMessage& assistant_turn(Chat& chat) {
  if (chat.empty() || chat.back().role != "assistant") chat.push_back({.role = "assistant"});
  return chat.back();
}

void append_paragraph(std::string& text, const std::string& paragraph) {
  text += (text.empty() || paragraph.empty() ? "" : "\n\n") + paragraph;
}

void read_message_item(JsonField& item, Chat& chat) {
  const std::string role = read_role(item.take("role"));
  const std::string text = read_text(item.take("content"), {"input_text", "output_text"});
  if (role == "assistant") return append_paragraph(assistant_turn(chat).content, text);
  chat.push_back({.role = role, .content = text});
}

void read_reasoning_item(JsonField& item, Chat& chat) {
  const JsonField content = item.take("content");
  const JsonField summary = item.take("summary");
  item.ignore({"encrypted_content"});
  const JsonField& parts = content.json().list().empty() ? summary : content;
  if (parts.json().list().empty()) return;
  append_paragraph(assistant_turn(chat).reasoning,
                   read_text(parts, {"reasoning_text", "summary_text", "text"}));
}

void read_call_item(JsonField& item, Chat& chat) {
  std::string space;
  item.take("namespace").read(space);
  assistant_turn(chat).tool_calls.push_back(
      {.id = item.take("call_id").as<std::string>(),
       .name = flat_tool_name(space, item.take("name").as<std::string>()),
       .arguments = item.take("arguments").as<std::string>()});
  item.ignore({"parsed_arguments"});
}

// Adds the tools of an item that the request does not have yet, and lists the names of all.
std::string read_loaded_tools(JsonField& item, std::vector<Tool>& tools, ToolForms& forms) {
  JsonList names;
  for (Tool& tool : read_response_tools(item.take("tools"), forms)) {
    names.emplace_back(tool.name);
    require_at_most("tools", tools.size(), kMaxTools, "entries");
    if (std::ranges::count(tools, tool.name, &Tool::name) == 0) tools.push_back(std::move(tool));
  }
  item.ignore({"execution", "role"});
  return JsonTree(JsonObject{{"tools", std::move(names)}}).dump();
}

void read_item(JsonField& item, Chat& chat, std::vector<Tool>& tools, ToolForms& forms) {
  const JsonField type_field = item.take("type");
  type_field.check(type_field.json() != JsonTree("item_reference"), kNothingIsStored);
  const std::string type =
      type_field
          ? type_field.one_of({"message", "reasoning", "function_call", "function_call_output",
                               "additional_tools", "tool_search_call", "tool_search_output"})
          : "message";
  if (type == "message") read_message_item(item, chat);
  if (type == "reasoning") read_reasoning_item(item, chat);
  if (type == "function_call") read_call_item(item, chat);
  if (type == "additional_tools") read_loaded_tools(item, tools, forms);
  if (type == "tool_search_call") {
    assistant_turn(chat).tool_calls.push_back({.id = item.take("call_id").as<std::string>(),
                                               .name = kToolSearch,
                                               .arguments = item.take("arguments").object_text()});
    item.ignore({"execution"});
  }
  if (type.ends_with("_output")) {
    chat.push_back({.role = "tool",
                    .content = type == "tool_search_output"
                                   ? read_loaded_tools(item, tools, forms)
                                   : read_text(item.take("output"), {"input_text"}),
                    .tool_call_id = item.take("call_id").as<std::string>()});
  }
  item.ignore({"id", "status", "phase"});
  item.finish();
}

// The input's items may add to `tools`.
Chat read_input(JsonField& body, std::vector<Tool>& tools, ToolForms& forms) {
  Chat chat;
  if (const JsonField instructions = body.take("instructions")) {
    chat.push_back({.role = "system", .content = instructions.as<std::string>()});
  }
  const JsonField input = body.take("input");
  if (input.json().is_string()) {
    chat.push_back({.role = "user", .content = input.as<std::string>()});
  } else {
    for (JsonField& item : input.elements(kMaxChatMessages)) read_item(item, chat, tools, forms);
  }
  return chat;
}

void read_text_options(JsonField text, GenerationRequest& request) {
  text.refuse_unless("verbosity", {"medium"});
  if (JsonField format = text.take("format")) {
    const std::string type = format.take("type").one_of({"text", "json_object", "json_schema"});
    if (type == "json_object") set_structured_output(format, {}, request);
    if (type == "json_schema") set_json_schema(format.take("schema"), request);
    format.ignore({"name", "description", "strict"});
    format.finish();
  }
  text.finish();
}

void refuse_missing_response_options(JsonField& body) {
  for (const char* key : {"previous_response_id", "conversation", "prompt"}) {
    const JsonField field = body.take(key);
    field.check(!field, kNothingIsStored);
  }
  body.refuse_unless("background", {false});
  body.refuse_unless("truncation", {"disabled"});
  body.refuse_unless("include_reasoning", {true});
  body.ignore({"client_metadata", "max_tool_calls", "stream_options"});
}

// The request's tools must have been read.
void read_response_logprobs(JsonField& body, GenerationRequest& request) {
  const JsonField include = body.take("include");
  const JsonField top = body.take("top_logprobs");
  const int alternatives = top ? top.integer_in(0, kMaxTopLogprobs) : 0;
  if (std::ranges::count(include.json().list(), JsonTree("message.output_text.logprobs")) == 0) {
    return top.check(alternatives == 0, "needs \"message.output_text.logprobs\" in include");
  }
  include.check(request.tools.empty() || request.tool_choice.mode == ToolChoice::Mode::kNone,
                "cannot have logprobs together with tools; use /v1/chat/completions");
  request.logprobs = alternatives;
}

// A response repeats its request's settings.
JsonTree repeated_settings(const JsonTree& body) {
  JsonTree settings = JsonObject{{"instructions", nullptr},
                                 {"max_output_tokens", nullptr},
                                 {"metadata", JsonObject{}},
                                 {"parallel_tool_calls", true},
                                 {"reasoning", nullptr},
                                 {"temperature", nullptr},
                                 {"text", JsonObject{{"format", JsonObject{{"type", "text"}}}}},
                                 {"tool_choice", "auto"},
                                 {"tools", JsonList{}},
                                 {"top_p", nullptr}};
  for (const auto& [key, value] : body.members()) {
    if (!value.is_null() && settings.find(key) != nullptr) {
      settings.set(key, JsonTree::Text{value.dump()});
    }
  }
  return settings;
}

}  // namespace

ApiCall read_response_request(JsonField& body, const ServedModel& model) {
  ApiCall call{.request = read_common_fields(body, model)};
  GenerationRequest& request = call.request;
  refuse_missing_response_options(body);
  ToolForms forms;
  if (const JsonField tools = body.take("tools")) request.tools = read_response_tools(tools, forms);
  request.prompts.emplace_back(read_input(body, request.tools, forms));
  request.folds_system_messages = true;
  read_template_kwargs(body, request);
  request.tool_choice = read_tool_choice(body.take("tool_choice"));
  body.take("parallel_tool_calls").read(request.parallel_tool_calls);
  read_response_logprobs(body, request);
  if (const JsonField text = body.take("text")) read_text_options(text, request);
  if (JsonField reasoning = body.take("reasoning")) {
    reasoning.take("effort").read(request.reasoning_effort);
    reasoning.ignore({"summary", "generate_summary"});  // the reasoning itself is sent
    reasoning.finish();
  }
  if (const JsonField most = body.take("max_output_tokens")) {
    request.max_tokens = most.integer_in(1, INT32_MAX);
  }
  request.stop = read_stop_strings(body.take("stop"));
  body.take("stream").read(call.stream);
  body.take("enable_response_messages").read(call.echoes_prompts);
  JsonTree settings = repeated_settings(body.json());
  // A stream's first part has two copies of them.
  call.repeated_bytes = settings.dump().size() * (call.stream ? 3 : 2);
  call.format = std::make_unique<ResponseFormat>(request.request_id, model, std::move(settings),
                                                 std::move(forms), call.echoes_prompts);
  return call;
}

}  // namespace outrider
