#include "server/http/openai/logprobs.h"

#include <algorithm>
#include <iomanip>

#include "core/error.h"
#include "server/request/generation.h"
#include "server/text/utf8.h"

namespace outrider {
namespace {

// JSON has no infinity, and this is what OpenAI writes for it.
JsonTree finite_logprob(float logprob) { return double{logprob > -9999.0F ? logprob : -9999.0F}; }

std::span<const TokenLogprob> first_alternatives(const Logprobs& position, size_t count) {
  const std::span<const TokenLogprob> all = alternatives_of(position);
  return all.first(std::min(count, all.size()));
}

JsonTree chat_entry(const TokenLogprob& entry, const TokenNames& names) {
  JsonTree bytes;
  if (names.tokenizer != nullptr) {
    JsonListWriter list;
    for (const unsigned char byte : names.tokenizer->bytes(entry.token)) list.add(int{byte});
    bytes = list.finish();
  }
  return JsonObject{{"token", names.of(entry.token)},
                    {"logprob", finite_logprob(entry.logprob)},
                    {"bytes", std::move(bytes)}};
}

}  // namespace

// A part of a character is spelled as OpenAI does, "bytes:\xe2\x80", so that names stay distinct.
std::string TokenNames::of(TokenId token) const {
  if (tokenizer == nullptr || by_id) return "token_id:" + std::to_string(token);
  const std::string_view bytes = tokenizer->bytes(token);
  if (std::string rest(bytes); take_characters(rest) == bytes) return std::string(bytes);
  std::string name = "bytes:";
  for (const unsigned char byte : bytes) {
    name += concat("\\x", std::hex, std::setw(2), std::setfill('0'), int{byte});
  }
  return name;
}

JsonTree chat_logprobs(std::span<const Logprobs> positions, const TokenNames& names,
                       bool lists_chosen) {
  JsonListWriter content;
  for (const Logprobs& position : positions) {
    JsonListWriter top;
    const std::span<const TokenLogprob> others = alternatives_of(position);
    if (lists_chosen &&
        std::ranges::count(others, position.chosen.token, &TokenLogprob::token) == 0) {
      top.add(chat_entry(position.chosen, names));
    }
    for (const TokenLogprob& other : others) top.add(chat_entry(other, names));
    content.add(chat_entry(position.chosen, names).set("top_logprobs", top.finish()));
  }
  return content.finish();
}

void TextLogprobs::add(const Logprobs& position, size_t offset) {
  const std::string name = names_.of(position.chosen.token);
  tokens_.add(name);
  chosen_.add(finite_logprob(position.chosen.logprob));
  JsonTree top = JsonObject{{name, finite_logprob(position.chosen.logprob)}};
  for (const TokenLogprob& other : first_alternatives(position, alternatives_)) {
    const std::string other_name = names_.of(other.token);
    if (top.find(other_name) == nullptr) top.set(other_name, finite_logprob(other.logprob));
  }
  tops_.add(top);
  offsets_.add(uint64_t{offset});
}

void TextLogprobs::add_unscored(TokenId token, size_t offset) {
  tokens_.add(names_.of(token));
  chosen_.add(nullptr);
  tops_.add(nullptr);
  offsets_.add(uint64_t{offset});
}

JsonTree TextLogprobs::finish() {
  JsonTree whole = JsonObject{};
  whole.set("tokens", tokens_.finish())
      .set("token_logprobs", chosen_.finish())
      .set("top_logprobs", tops_.finish())
      .set("text_offset", offsets_.finish());
  return whole;
}

JsonTree prompt_logprobs_list(std::span<const PromptLogprobs> positions, int alternatives,
                              const TokenNames& names) {
  JsonListWriter list;
  list.add(nullptr);
  for (const PromptLogprobs& position : positions) {
    JsonTree entries = JsonObject{};
    const auto add = [&](const TokenLogprob& entry, int rank) {
      entries.set(std::to_string(entry.token),
                  JsonObject{{"logprob", finite_logprob(entry.logprob)},
                             {"rank", rank},
                             {"decoded_token", names.of(entry.token)}});
    };
    add(position.chosen, position.rank);
    int rank = 0;
    for (const TokenLogprob& other : first_alternatives(position, alternatives)) add(other, ++rank);
    list.add(entries);
  }
  return list.finish();
}

}  // namespace outrider
