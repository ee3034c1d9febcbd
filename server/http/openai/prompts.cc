#include "server/http/openai/prompts.h"

#include <nlohmann/json.hpp>

#include "server/http/openai/limits.h"
#include "server/http/openai/unsupported.h"
#include "server/request/limits.h"

namespace outrider {
namespace {

Prompt read_text_prompt(const BodyField& prompt) {
  if (prompt.json().is_string()) return prompt.as<std::string>();
  prompt.check(prompt.json().is_array(), "must be a string or a list of token ids");
  return prompt.integers(kMaxBodyValues);
}

void require_type(const BodyField& type, const std::string& supported) {
  const auto name = type.as<std::string>();
  type.check(name == supported, quote_excerpt(name), " is not supported; only \"", supported,
             "\" is");
}

// A string, or text parts, which vLLM joins with line breaks in a message.
std::string read_content(const BodyField& content, std::string_view separator) {
  if (content.json().is_string()) return content.as<std::string>();
  content.check(content.json().is_array(), "must be a string or a list of text parts");
  std::string text;
  std::string_view before;
  for (BodyField& part : content.elements(kMaxChatMessages)) {
    require_type(part.take("type"), "text");
    text.append(std::exchange(before, separator)).append(part.take("text").as<std::string>());
    part.refuse_untaken();
  }
  return text;
}

std::string read_role(const BodyField& field) {
  const auto role = field.as<std::string>();
  field.check(role != "tool" && role != "function", '"', role, "\" is not supported");
  return role == "developer" ? "system" : role;  // OpenAI's new name, which few templates know
}

}  // namespace

std::vector<Prompt> read_text_prompts(const BodyField& prompt) {
  const nlohmann::json& value = prompt.json();
  if (!value.is_array() || value.empty() || value.front().is_number()) {
    return {read_text_prompt(prompt)};
  }
  std::vector<Prompt> prompts;
  for (const BodyField& entry : prompt.elements(kMaxChoices)) {
    prompts.push_back(read_text_prompt(entry));
  }
  return prompts;
}

Chat read_messages(const BodyField& messages) {
  Chat chat;
  for (BodyField& message : messages.elements(kMaxChatMessages)) {
    refuse_unless_neutral(message, "tool_calls", {nlohmann::json::array()});
    refuse_unless_neutral(message, "annotations", {nlohmann::json::array()});
    chat.push_back({read_role(message.take("role")), read_content(message.take("content"), "\n")});
    message.refuse_untaken();
  }
  return chat;
}

std::string read_prediction(BodyField prediction) {
  require_type(prediction.take("type"), "content");
  std::string text = read_content(prediction.take("content"), "");
  prediction.refuse_untaken();
  return text;
}

}  // namespace outrider
