#include "server/chat/tool_text.h"

#include <utility>

#include "server/reply/gemma_arguments.h"
#include "server/reply/xml_arguments.h"

namespace outrider {
namespace {

constexpr auto kSpaced = JsonTree::Layout::kSpaced;

JsonTree call_object(const JsonTree& function, const ToolFormat& format) {
  return JsonObject{{"name", function["name"]},
                    {std::string(format.arguments_key), function["arguments"]}};
}

std::string xml_element(const JsonTree& function) {
  std::string text = concat(kFunctionOpen, function["name"].string(), ">\n");
  for (const auto& [key, value] : function["arguments"].members()) {
    text +=
        concat(kParameterOpen, key, ">\n", value.is_string() ? value.string() : value.dump(kSpaced),
               '\n', kParameterClose, '\n');
  }
  return text.append(kFunctionClose);
}

void append_client(std::string part, jinja::TextBuilder& text) {
  text.append(jinja::MarkedText::from_client(std::move(part)));
}

void write_gemma_value(const JsonTree& value, jinja::TextBuilder& text) {
  if (value.is_string()) {
    text.append(kGemmaQuote);
    append_client(value.string(), text);
    return text.append(kGemmaQuote);
  }
  if (!value.is_object() && !value.is_list()) return append_client(value.dump(), text);
  text.append(value.is_list() ? "[" : "{");
  std::string_view comma;
  for (const JsonTree& item : value.list()) {
    text.append(std::exchange(comma, ","));
    write_gemma_value(item, text);
  }
  for (const JsonMember& member : value.members()) {
    append_client(concat(std::exchange(comma, ","), member.key, ':'), text);
    write_gemma_value(member.value, text);
  }
  text.append(value.is_list() ? "]" : "}");
}

}  // namespace

JsonTree tool_as_json(const ParsedTool& tool, bool needs_description) {
  JsonTree function = JsonObject{{"name", tool.name}};
  if (needs_description || !tool.description.empty()) function.set("description", tool.description);
  function.set("parameters", tool.parameters);
  JsonTree whole = JsonObject{{"type", "function"}};
  whole.set("function", std::move(function));
  return whole;
}

std::string describe_tools(std::span<const ParsedTool> tools, const ToolFormat* format) {
  if (tools.empty() || format == nullptr) return "";
  std::string text = "You can call these functions:\n";
  for (const ParsedTool& tool : tools) text += tool_as_json(tool)["function"].dump(kSpaced) + '\n';
  const JsonTree example =
      JsonObject{{"name", "function_name"}, {"arguments", JsonObject{{"parameter", "value"}}}};
  jinja::Budget budget;
  jinja::TextBuilder call(budget);
  write_calls({JsonObject{{"function", example}}}, *format, call);
  return concat(text, "\nTo call one, write:\n", call.finish().view(),
                "\nWhen you have its result, answer the user.");
}

void write_calls(const JsonList& calls, const ToolFormat& format, jinja::TextBuilder& text) {
  if (format.payload == CallPayload::kJsonList) {
    JsonList objects;
    for (const JsonTree& call : calls) objects.push_back(call_object(call["function"], format));
    text.append(format.open);
    return append_client(JsonTree(std::move(objects)).dump(kSpaced), text);
  }
  for (const JsonTree& call : calls) {
    const JsonTree& function = call["function"];
    text.append(
        concat(&call == &calls.front() ? "" : format.separator, format.open, format.padding));
    if (format.payload == CallPayload::kNameThenJson) {
      append_client(function["name"].string(), text);
      text.append(format.name_end);
      append_client(function["arguments"].dump(kSpaced), text);
    } else if (format.payload == CallPayload::kGemma) {
      append_client(concat(kGemmaCall, function["name"].string()), text);
      write_gemma_value(function["arguments"], text);
    } else {
      append_client(format.payload == CallPayload::kXml
                        ? xml_element(function)
                        : call_object(function, format).dump(kSpaced),
                    text);
    }
    text.append(concat(format.padding, format.close));
  }
}

}  // namespace outrider
