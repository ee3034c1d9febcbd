#pragma once

#include <filesystem>
#include <vector>

#include "server/text/added_tokens.h"

namespace outrider {

// The added tokens that a model's other files list beside tokenizer.json. Their ids and normalised
// texts are not set: Transformers gives a new token the next free id, in this order.
struct ListedTokens {
  // From added_tokens_decoder, these replace tokenizer.json's flags for the same spelling.
  std::vector<AddedToken> replacing;
  // From added_tokens.json, and the named special tokens: these count only if they are new.
  std::vector<AddedToken> if_absent;
  std::vector<std::string> named;  // bos_token and its like, which are special if they are added
};

// Reads tokenizer_config.json, special_tokens_map.json and added_tokens.json, where they exist.
ListedTokens read_listed_tokens(const std::filesystem::path& model_folder);

// Merges them into tokenizer.json's `tokens`.
void add_listed_tokens(const ListedTokens& listed, const Vocabulary& vocabulary,
                       const Normalizer& normalizer, std::vector<AddedToken>& tokens);

}  // namespace outrider
