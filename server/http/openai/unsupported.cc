#include "server/http/openai/unsupported.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace outrider {

void refuse_unless_neutral(BodyField& object, const std::string& key,
                           std::initializer_list<nlohmann::json> neutral_values) {
  const BodyField field = object.take(key);
  if (!field || std::ranges::find(neutral_values, field.json()) != neutral_values.end()) return;
  field.reject("is not supported, except as ", neutral_values.begin()->dump());
}

void refuse_unsupported_options(BodyField& body, CompletionKind kind) {
  using nlohmann::json;
  const auto allow = [&](const char* key, std::initializer_list<json> neutral_values) {
    refuse_unless_neutral(body, key, neutral_values);
  };
  for (const char* key : {"tools", "functions", "bad_words"}) allow(key, {json::array()});
  // With no tools to choose from, "auto" chooses none.
  for (const char* key : {"tool_choice", "function_call"}) allow(key, {"none", "auto"});
  for (const char* key : {"echo", "store", "use_beam_search", "include_stop_str_in_output",
                          "return_tokens_as_token_ids"}) {
    allow(key, {false});
  }
  allow("response_format", {json::object({{"type", "text"}})});
  allow("modalities", {json::array({"text"})});
  allow("service_tier", {"auto", "default"});
  allow("suffix", {""});
  allow("best_of", {1});
  allow("length_penalty", {1});
  allow("priority", {0});
  allow("skip_special_tokens", {true});
  allow("spaces_between_special_tokens", {true});
  allow("add_special_tokens", {kind == CompletionKind::kText});

  // No value of these asks anything of a reply.
  for (const char* key :
       {"user", "metadata", "safety_identifier", "prompt_cache_key", "parallel_tool_calls"}) {
    body.take(key);
  }
}

}  // namespace outrider
