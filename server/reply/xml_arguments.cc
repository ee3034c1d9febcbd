#include "server/reply/xml_arguments.h"

#include <cctype>
#include <set>
#include <string>

#include "server/json/parse.h"
#include "server/reply/marker_search.h"
#include "server/reply/schema_types.h"

namespace outrider {
namespace {

// Moves one of Python's string literals from `text` to `json`.
void respell_string(std::string_view& text, std::string& json) {
  const char quote = text.front();
  json += '"';
  size_t i = 1;
  for (; i < text.size() && text[i] != quote; ++i) {
    if (text[i] == '\\' && i + 1 < text.size()) {
      const char escaped = text[++i];
      json += escaped == '\'' ? "'" : (escaped == 'x' ? "\\u00" : std::string{'\\', escaped});
    } else {
      json += text[i] == '"' ? "\\\"" : std::string{text[i]};
    }
  }
  if (i < text.size()) json += '"';
  text.remove_prefix(std::min(i + 1, text.size()));
}

// Some templates print values with Python's str(), and their models have learnt that.
std::string python_as_json(std::string_view text) {
  std::string json;
  while (!text.empty()) {
    if (text.front() == '"' || text.front() == '\'') {
      respell_string(text, json);
    } else if (text.starts_with("None")) {
      json += "null";
      text.remove_prefix(4);
    } else {
      json += static_cast<char>(std::tolower(static_cast<unsigned char>(text.front())));
      text.remove_prefix(1);
    }
  }
  return json;
}

JsonTree typed_value(std::string_view text, const JsonTree& schema, const JsonTree& root) {
  const JsonTypes types = types_of_schema(schema, root);
  if (types != kStringType) {
    std::optional<JsonTree> value = try_parse_json(text);
    if (!value) value = try_parse_json(python_as_json(text));
    if (value && !value->is_string() && (type_of_value(*value) & types) != 0) return *value;
  }
  // A grammar lets blanks stand round a listed value, or one with a format.
  const JsonTree trimmed = trim_blanks(text);
  const auto wants_trimmed = [&](const JsonTree& option) {
    const JsonTree& own = follow_reference(option, root);
    return own["const"] == trimmed || own["format"].is_string() ||
           std::ranges::count(own["enum"].list(), trimmed) > 0;
  };
  const bool is_trimmed = wants_trimmed(schema) ||
                          std::ranges::any_of(schema["anyOf"].list(), wants_trimmed) ||
                          std::ranges::any_of(schema["oneOf"].list(), wants_trimmed);
  return is_trimmed ? trimmed : JsonTree(text);
}

// Takes `open`, a name and '>' off the front.
std::optional<std::string> take_start_tag(std::string_view& text, std::string_view open) {
  const size_t end = text.find('>');
  if (!text.starts_with(open) || end == text.npos) return std::nullopt;
  std::string name(trim_blanks(text.substr(open.size(), end - open.size())));
  text.remove_prefix(end + 1);
  return name.empty() ? std::nullopt : std::optional(std::move(name));
}

// A closing tag ends the value only if another parameter follows, or nothing.
std::optional<std::string_view> take_value(std::string_view& text) {
  for (size_t end = text.find(kParameterClose); end != text.npos;
       end = text.find(kParameterClose, end + 1)) {
    const std::string_view rest = trim_blanks(text.substr(end + kParameterClose.size()));
    if (!rest.empty() && !rest.starts_with(kParameterOpen)) continue;
    std::string_view value = text.substr(0, end);
    if (value.starts_with('\n')) value.remove_prefix(1);
    if (value.ends_with('\n')) value.remove_suffix(1);
    text = rest;
    return value;
  }
  return std::nullopt;
}

}  // namespace

std::optional<ToolCall> read_xml_call(std::string_view element, std::span<const ParsedTool> tools) {
  element.remove_suffix(kFunctionClose.size());
  const std::optional<std::string> name = take_start_tag(element, kFunctionOpen);
  if (!name) return std::nullopt;
  static const JsonTree no_schema;
  const ParsedTool* tool = find_tool(tools, *name);
  const JsonTree& root = tool != nullptr ? tool->parameters : no_schema;
  const JsonTree& object = follow_reference(root, root);
  JsonObject arguments;
  std::set<std::string> keys;
  for (element = trim_blanks(element); !element.empty();) {
    const std::optional<std::string> key = take_start_tag(element, kParameterOpen);
    if (!key) return std::nullopt;
    const std::optional<std::string_view> value = take_value(element);
    if (!value || !keys.insert(*key).second) return std::nullopt;
    const JsonTree* schema = object["properties"].find(*key);
    if (schema == nullptr) schema = &object["additionalProperties"];
    arguments.push_back({*key, typed_value(*value, *schema, root)});
  }
  return ToolCall{.name = *name, .arguments = JsonTree(std::move(arguments)).dump()};
}

}  // namespace outrider
