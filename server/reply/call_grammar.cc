#include "server/reply/call_grammar.h"

#include "core/error.h"
#include "server/reply/gemma_arguments.h"
#include "server/reply/tag_formats.h"
#include "server/reply/xml_arguments.h"

namespace outrider {
namespace {

// `before` and `after` stand round the payload.
JsonTree call_tag(const ToolFormat& format, const ParsedTool& tool, std::string before,
                  std::string after) {
  JsonTree arguments = schema_format(tool.parameters);
  if (format.payload == CallPayload::kXml) {
    arguments.set("style", "qwen_xml");
    before += concat(kFunctionOpen, tool.name, ">\n");
    after.insert(0, concat('\n', kFunctionClose));
  } else if (format.payload == CallPayload::kGemma) {
    arguments.set("style", "gemma");
    before += concat(kGemmaCall, tool.name);
  } else if (format.payload == CallPayload::kNameThenJson) {
    before += concat(tool.name, format.name_end);
  } else {
    before += concat(R"({"name": ")", tool.name, R"(", ")", format.arguments_key, R"(": )");
    after.insert(0, "}");
  }
  return JsonObject{
      {"type", "tag"}, {"begin", before}, {"content", std::move(arguments)}, {"end", after}};
}

JsonTree separated_tags(JsonList tags, std::string_view separator, bool is_single) {
  return JsonObject{{"type", "tags_with_separator"},
                    {"tags", std::move(tags)},
                    {"separator", separator},
                    {"at_least_one", true},
                    {"stop_after_first", is_single}};
}

// Each call, or the list of them, begins with `open`.
JsonTree calls_format(const ToolFormat& format, std::span<const ParsedTool> tools,
                      std::string_view open, bool is_single) {
  const bool is_list = format.payload == CallPayload::kJsonList;
  JsonList tags;
  for (const ParsedTool& tool : tools) {
    tags.push_back(is_list ? call_tag(format, tool, "", "")
                           : call_tag(format, tool, concat(open, format.padding),
                                      concat(format.padding, format.close)));
  }
  if (!is_list) return separated_tags(std::move(tags), format.separator, is_single);
  return sequence_format({literal_format(concat(open, '[')),
                          separated_tags(std::move(tags), ", ", is_single), literal_format("]")});
}

}  // namespace

JsonTree required_calls(const ToolFormat& format, std::span<const ParsedTool> tools,
                        bool is_single) {
  return calls_format(format, tools, format.open, is_single);
}

JsonTree text_with_calls(const ToolFormat& format, std::span<const ParsedTool> tools,
                         bool is_single) {
  // A list has all its calls behind one marker. In other formats each has its own.
  const bool is_list = format.payload == CallPayload::kJsonList;
  const JsonTree body = calls_format(format, tools, "", is_single || !is_list);
  JsonList rules;
  JsonList starts(1, body);
  for (const std::string_view marker : {format.open, format.other_open}) {
    if (marker.empty()) continue;
    rules.emplace_back(JsonList{marker, body});
    starts.push_back(sequence_format({literal_format(marker), body}));
  }
  JsonTree text = JsonObject{{"type", "dispatch"}, {"rules", std::move(rules)}, {"loop", true}};
  if (!format.may_lack_open) return text;
  // In these formats a call needs no marker, so a reply that starts like a call must be one.
  const JsonTree first =
      JsonObject{{"type", "regex"}, {"pattern", is_list ? R"([^\[<\s])" : R"([^{<\s])"}};
  starts.push_back(sequence_format({first, std::move(text)}));
  return any_format_of(std::move(starts));
}

}  // namespace outrider
