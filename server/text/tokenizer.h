#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/portable.h"

namespace outrider {

struct ListedTokens;

// The bytes [begin, end) of a text.
struct ByteRange {
  size_t begin = 0;
  size_t end = 0;
};

// A BPE tokenizer, byte-level or SentencePiece-style, that gives the ids and text of Hugging Face's
// `tokenizers`. Any number of threads may use one at once. Bad input throws kInvalidArgument.
class Tokenizer {
 public:
  // Refuses, by name, any part of the file that it cannot honour.
  explicit Tokenizer(const std::filesystem::path& tokenizer_json);
  // The folder's tokenizer.json, with the tokens that its other files add, as in Transformers.
  static Tokenizer of_model(const std::filesystem::path& folder);
  Tokenizer(Tokenizer&&) noexcept;
  Tokenizer& operator=(Tokenizer&&) noexcept;
  ~Tokenizer();

  // The largest id + 1. A smaller id that has no token decodes to nothing.
  int size() const;

  // `text` must be UTF-8. A special token that it spells out becomes that token, unless it
  // overlaps one of the `plain` ranges, which are sorted and disjoint. They change nothing else.
  // `add_special_tokens` adds what the file puts round every text, such as a beginning token.
  // With more than `max_tokens` tokens, it may stop early and throw TooManyTokens.
  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens,
                              std::span<const ByteRange> plain = {},
                              size_t max_tokens = SIZE_MAX) const;

  // Always valid UTF-8: bytes that form no character become U+FFFD.
  std::string decode(std::span<const TokenId> ids, bool skip_special_tokens) const;

  // The id of a token as tokenizer.json spells it: "<|im_end|>", "Ġthe".
  std::optional<TokenId> find(std::string_view token) const;

  // These need an id in [0, size()).
  std::string_view spelling(TokenId id) const;  // the inverse of find()
  std::string_view bytes(TokenId id) const;     // what it decodes to: maybe part of a character
  bool is_added(TokenId id) const;
  bool is_special(TokenId id) const;

  // A text's start may decode differently, to undo the space that encoding put in front.
  std::string_view bytes_as_first(TokenId id) const;
  int stripped_spaces() const;  // at most so many are then taken off the start

 private:
  struct Pipeline;

  Tokenizer(const std::filesystem::path& tokenizer_json, const ListedTokens& listed);

  std::unique_ptr<const Pipeline> pipeline_;
};

// Accepts two tokenizers that differ only by added tokens that one of them lacks.
// Otherwise throws kInvalidArgument with the first id that differs.
void require_same_vocabulary(const Tokenizer& target, const Tokenizer& draft);

}  // namespace outrider
