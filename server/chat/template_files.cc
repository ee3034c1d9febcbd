#include "server/chat/template_files.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/files.h"
#include "core/json_file.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr auto kTokenizerConfig = "tokenizer_config.json";

// Null if `value` is no object, or lacks the key.
const json& member(const json& value, const char* key) {
  static const json null;
  return value.contains(key) ? value[key] : null;
}

// The value is the template itself, or a list of named ones.
std::optional<TemplateSource> read_embedded_template(const fs::path& file) {
  const json root = read_optional_json_object(file);
  const json& value = member(root, "chat_template");
  if (value.is_null()) return std::nullopt;
  const std::string origin = concat(file.filename().string(), ": chat_template");
  if (value.is_string()) return TemplateSource{value.get<std::string>(), origin};
  require(value.is_array(), origin, " must be a string or a list of named templates");
  for (const json& entry : value) {
    const json& text = member(entry, "template");
    if (member(entry, "name") == "default" && text.is_string()) {
      return TemplateSource{text.get<std::string>(), origin};
    }
  }
  fail(ErrorCode::kInvalidArgument, origin, " lists no template named \"default\"");
}

// Older files hold an object in place of each string.
void add_special_tokens(const json& file, std::map<std::string, std::string>& tokens) {
  for (const auto& entry : file.items()) {
    const json& text = entry.value().is_object() ? member(entry.value(), "content") : entry.value();
    if (entry.key().ends_with("_token") && text.is_string())
      tokens[entry.key()] = text.get<std::string>();
  }
}

}  // namespace

std::optional<TemplateSource> read_model_template(const fs::path& model_folder) {
  if (const fs::path file = model_folder / "chat_template.jinja"; fs::exists(file)) {
    return TemplateSource{read_text_file(file), file.filename()};
  }
  if (auto source = read_embedded_template(model_folder / kTokenizerConfig)) return source;
  return read_embedded_template(model_folder / "chat_template.json");
}

std::map<std::string, std::string> read_special_tokens(const fs::path& model_folder) {
  std::map<std::string, std::string> tokens;
  const json config = read_optional_json_object(model_folder / kTokenizerConfig);
  add_special_tokens(config, tokens);
  if (const json& extra = member(config, "extra_special_tokens"); extra.is_object()) {
    add_special_tokens(extra, tokens);
  }
  // Transformers lets this older file override a config from before added_tokens_decoder.
  if (!config.contains("added_tokens_decoder")) {
    add_special_tokens(read_optional_json_object(model_folder / "special_tokens_map.json"), tokens);
  }
  return tokens;
}

}  // namespace outrider
