#pragma once

#include <string>
#include <string_view>

#include "core/error.h"
#include "server/text/byte_level.h"
#include "server/text/tokenizer.h"
#include "tests/support/temp_folder.h"

namespace outrider {

// Ids below 256 are the bytes of that value.
inline constexpr TokenId kTokenAb = 256;
inline constexpr TokenId kTokenEnd = 257;

inline std::string added_token_json(TokenId id, std::string_view content) {
  return concat(R"({"id": )", id, R"(, "content": ")", content,
                R"(", "special": true, "normalized": false, "single_word": false,)",
                R"("lstrip": false, "rstrip": false})");
}

// The parts of a tokenizer.json, as JSON.
struct TinyTokenizer {
  std::string normalizer = "null";
  std::string pre_tokenizer = R"({"type": "ByteLevel", "add_prefix_space": false})";
  std::string post_processor = "null";
  std::string decoder = R"({"type": "ByteLevel"})";
  std::string model_options = R"("type": "BPE")";
  std::string merged_tokens = R"("ab": 256)";
  std::string merges = R"("a b")";
  std::string added_tokens = added_token_json(kTokenEnd, "<end>");
};

inline Tokenizer load(const TinyTokenizer& parts) {
  std::string bytes;
  for (int byte = 0; byte < 256; ++byte) {
    bytes += concat(byte == '"' || byte == '\\' ? "\"\\" : "\"",
                    spell_bytes(std::string(1, static_cast<char>(byte))), "\": ", byte, ", ");
  }
  const TempFolder folder;
  return Tokenizer(folder.write(
      "tokenizer.json",
      concat(R"({"normalizer": )", parts.normalizer, R"(, "pre_tokenizer": )", parts.pre_tokenizer,
             R"(, "post_processor": )", parts.post_processor, R"(, "decoder": )", parts.decoder,
             R"(, "added_tokens": [)", parts.added_tokens, R"(], "model": {)", parts.model_options,
             R"(, "vocab": {)", bytes, parts.merged_tokens, R"(}, "merges": [)", parts.merges,
             "]}}")));
}

}  // namespace outrider
