#include "server/http/openai/logprobs.h"

#include <algorithm>
#include <iomanip>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "server/request/generation.h"
#include "server/text/utf8.h"

namespace outrider {
namespace {

// JSON has no infinity, and this is what OpenAI writes for it.
float finite(float logprob) { return std::max(logprob, -9999.0F); }

// A part of a character is spelled as OpenAI does, "bytes:\xe2\x80", so that names stay distinct.
std::string token_name(TokenId token, const Tokenizer* tokenizer) {
  if (tokenizer == nullptr) return concat("token_id:", token);
  const std::string_view bytes = tokenizer->bytes(token);
  if (std::string rest(bytes); take_characters(rest) == bytes) return std::string(bytes);
  std::string name = "bytes:";
  for (const unsigned char byte : bytes) {
    name += concat("\\x", std::hex, std::setw(2), std::setfill('0'), int{byte});
  }
  return name;
}

nlohmann::json chat_entry(const TokenLogprob& entry, const Tokenizer* tokenizer) {
  nlohmann::json bytes;
  if (tokenizer != nullptr) {
    const std::string_view text = tokenizer->bytes(entry.token);
    bytes = std::vector<uint8_t>(text.begin(), text.end());
  }
  return {{"token", token_name(entry.token, tokenizer)},
          {"logprob", finite(entry.logprob)},
          {"bytes", std::move(bytes)}};
}

}  // namespace

nlohmann::json chat_logprobs(std::span<const Logprobs> positions, const Tokenizer* tokenizer) {
  nlohmann::json content = nlohmann::json::array();
  for (const Logprobs& position : positions) {
    nlohmann::json& entry = content.emplace_back(chat_entry(position.chosen, tokenizer));
    nlohmann::json& top = entry["top_logprobs"] = nlohmann::json::array();
    for (const TokenLogprob& other : alternatives_of(position)) {
      top.push_back(chat_entry(other, tokenizer));
    }
  }
  return {{"content", std::move(content)}};
}

nlohmann::json text_logprobs(std::span<const Logprobs> positions, std::span<const size_t> offsets,
                             const Tokenizer* tokenizer) {
  nlohmann::json tokens = nlohmann::json::array();
  nlohmann::json chosen = nlohmann::json::array();
  nlohmann::json tops = nlohmann::json::array();
  for (const Logprobs& position : positions) {
    const std::string name = token_name(position.chosen.token, tokenizer);
    tokens.push_back(name);
    chosen.push_back(finite(position.chosen.logprob));
    nlohmann::json& top = tops.emplace_back(nlohmann::json::object({{name, chosen.back()}}));
    for (const TokenLogprob& other : alternatives_of(position)) {
      top.emplace(token_name(other.token, tokenizer), finite(other.logprob));
    }
  }
  return {{"tokens", std::move(tokens)},
          {"token_logprobs", std::move(chosen)},
          {"top_logprobs", std::move(tops)},
          {"text_offset", std::vector(offsets.begin(), offsets.end())}};
}

}  // namespace outrider
