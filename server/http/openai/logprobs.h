#pragma once

#include <span>
#include <string>

#include "sampling/params.h"
#include "server/json/tree.h"
#include "server/text/tokenizer.h"

// The formats of logprobs. They can be long, so they are serialised as they are made.

namespace outrider {

struct TokenNames {
  std::string of(TokenId token) const;

  const Tokenizer* tokenizer = nullptr;  // null for a model that has none
  bool by_id = false;
};

// The list of chat completions and Responses. With `lists_chosen`, a position's alternatives always
// include its own token.
JsonTree chat_logprobs(std::span<const Logprobs> positions, const TokenNames& names,
                       bool lists_chosen = false);

// The format of /v1/completions.
class TextLogprobs {
 public:
  TextLogprobs(const TokenNames& names, int alternatives)
      : names_(names), alternatives_(alternatives) {}

  // `offset` counts the characters of the choice's text before the token.
  void add(const Logprobs& position, size_t offset);
  void add_unscored(TokenId token, size_t offset);  // a prompt's first
  JsonTree finish();

 private:
  TokenNames names_;
  int alternatives_;
  JsonListWriter tokens_;
  JsonListWriter chosen_;
  JsonListWriter tops_;
  JsonListWriter offsets_;
};

// vLLM's format: null for the first token, and then an object by token id for each.
JsonTree prompt_logprobs_list(std::span<const PromptLogprobs> positions, int alternatives,
                              const TokenNames& names);

}  // namespace outrider
