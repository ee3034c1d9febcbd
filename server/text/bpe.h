#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/text/json_node.h"
#include "server/text/vocabulary.h"

namespace outrider {

// The "model" of a tokenizer.json: byte-pair encoding.
class Bpe {
 public:
  explicit Bpe(const JsonNode& model);

  const Vocabulary& vocabulary() const { return vocabulary_; }

  // Appends one word's tokens. Throws TooManyTokens, before merging, if `ids` is sure to get more
  // than `max_tokens`.
  void encode(std::string_view word, std::vector<TokenId>& ids, size_t max_tokens) const;

 private:
  struct Merge {
    int32_t rank;  // lower goes first
    TokenId result;
  };

  void read_merges(const JsonNode& merges);
  std::vector<TokenId> character_tokens(std::string_view word) const;
  bool append_fallback(std::string_view character, std::vector<TokenId>& tokens) const;
  TokenId unknown_id() const;
  void apply_merges(std::vector<TokenId>& tokens) const;

  Vocabulary vocabulary_;
  FlatMap<uint64_t, Merge> merges_;  // by the pair's ids
  size_t longest_merged_bytes_ = 1;
  bool ignore_merges_ = false;                            // a word that is a token is taken whole
  std::array<std::optional<TokenId>, 256> fallback_ids_;  // by byte; none without byte_fallback
  std::optional<std::string> unknown_token_;
  bool fuse_unknown_ = false;
};

}  // namespace outrider
