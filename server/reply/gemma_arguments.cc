#include "server/reply/gemma_arguments.h"

#include <string>

#include "server/json/parse.h"
#include "server/reply/call_reader.h"
#include "server/reply/marker_search.h"

namespace outrider {
namespace {

// The size of the JSON string that `text` starts with. Models sometimes use plain quotes.
size_t json_string_size(std::string_view text) {
  size_t end = 1;
  while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
  return std::min(end + 1, text.size());
}

// Rewrites keys and strings as JSON's, and leaves all checks to the JSON parser. Empty if a key or
// string does not end.
std::string gemma_as_json(std::string_view text, std::string_view quote) {
  std::string json;
  std::string brackets;  // those that are open
  const auto add_string = [&](std::string_view raw) {
    JsonTree(MarkerCodes::without_codes(std::string(raw))).dump_to(json);
  };
  for (bool is_at_key = false; !text.empty();) {
    const char first = text.front();
    size_t size = 1;
    if (text.starts_with(quote)) {
      const size_t end = text.find(quote, quote.size());
      if (end == text.npos) return "";
      add_string(text.substr(quote.size(), end - quote.size()));
      size = end + quote.size();
    } else if (is_at_key && first != '}' && first != '"' && !is_blank(first)) {
      size = text.find(':');
      if (size == 0 || size == text.npos) return "";
      add_string(trim_blanks(text.substr(0, size)));
    } else if (text.starts_with("None")) {  // as the older templates write null
      json += "null";
      size = 4;
    } else {
      if (first == '"') size = json_string_size(text);
      if (first == '{' || first == '[') brackets += first;
      if ((first == '}' || first == ']') && !brackets.empty()) brackets.pop_back();
      json += text.substr(0, size);
    }
    if (!is_blank(first))
      is_at_key = json.ends_with('{') || (json.ends_with(',') && brackets.ends_with('{'));
    text.remove_prefix(size);
  }
  return json;
}

}  // namespace

std::optional<ToolCall> read_gemma_call(std::string_view text, std::string_view quote) {
  text = trim_blanks(text);
  // Some checkpoints keep only the colon.
  const std::string_view prefix = text.starts_with(':') ? ":" : kGemmaCall;
  const size_t brace = text.find('{');
  if (!text.starts_with(prefix) || brace == text.npos) return std::nullopt;
  const std::string_view name = trim_blanks(text.substr(prefix.size(), brace - prefix.size()));
  const std::optional<JsonTree> arguments =
      try_parse_json(gemma_as_json(text.substr(brace), quote));
  return arguments ? make_call(std::string(name), *arguments) : std::nullopt;
}

bool is_bare_key(std::string_view key) {
  return !key.empty() && key == trim_blanks(key) && key.find(':') == key.npos &&
         key.front() != '}' && key.front() != '"';
}

}  // namespace outrider
