#include "tests/server/byte_model.h"

#include <nlohmann/json.hpp>

#include "server/text/byte_level.h"
#include "tests/support/temp_folder.h"

namespace outrider {

ServedModel byte_model() {
  nlohmann::json file = nlohmann::json::parse(R"({
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "use_regex": true},
    "decoder": {"type": "ByteLevel"},
    "model": {"type": "BPE", "vocab": {"<end>": 256, "<turn>": 257, "oneĠtwo": 258}, "merges": []}
  })");
  for (const char* special : {"<end>", "<turn>"}) {
    nlohmann::json token = {
        {"id", file["model"]["vocab"][special]}, {"content", special}, {"special", true}};
    for (const char* flag : {"normalized", "single_word", "lstrip", "rstrip"}) token[flag] = false;
    file["added_tokens"].push_back(token);
  }
  for (int byte = 0; byte < 256; ++byte) {
    file["model"]["vocab"][spell_bytes(std::string(1, static_cast<char>(byte)))] = byte;
  }
  const TempFolder folder;
  return {
      .name = "bytes",
      .config = {.vocab_size = kByteModelVocabSize, .max_model_len = 512, .max_num_queued_reqs = 8},
      .tokenizer = std::make_unique<Tokenizer>(folder.write("tokenizer.json", file.dump())),
      .defaults = {.eos_token_ids = {kEndToken}}};
}

std::vector<TokenId> byte_tokens(std::string_view text) {
  std::vector<TokenId> tokens;
  for (const unsigned char byte : text) tokens.push_back(byte);
  return tokens;
}

}  // namespace outrider
