#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "sampling/params.h"
#include "server/text/tokenizer.h"

namespace outrider {

// What a checkpoint says about requests that leave things unset.
struct ModelDefaults {
  SamplingParams sampling;             // generation_config.json's values, else the neutral ones
  std::vector<TokenId> eos_token_ids;  // every file's, sorted
  std::vector<std::string> warnings;
};

// Reads config.json, and generation_config.json and tokenizer_config.json where they exist.
// `tokenizer` may be null. Throws with the file and key at fault.
ModelDefaults read_model_defaults(const std::filesystem::path& folder, const Tokenizer* tokenizer,
                                  int vocab_size);

}  // namespace outrider
