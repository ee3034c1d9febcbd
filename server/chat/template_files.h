#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

// Where a checkpoint keeps what its chat template needs. Errors name the file and key.

namespace outrider {

struct TemplateSource {
  std::string text;
  std::string origin;  // for errors
};

// The first of chat_template.jinja, tokenizer_config.json and chat_template.json that has one.
std::optional<TemplateSource> read_model_template(const std::filesystem::path& model_folder);

// From a variable such as "bos_token" to its text.
std::map<std::string, std::string> read_special_tokens(const std::filesystem::path& model_folder);

}  // namespace outrider
