#pragma once

#include <span>
#include <string>

#include "server/text/tokenizer.h"

namespace outrider {

// Decodes a stream of tokens. Each piece is valid UTF-8, and the pieces joined equal
// Tokenizer::decode() of all the ids. The tokenizer must outlive it.
class Detokenizer {
 public:
  // A stream that continues a `prompt` is not the start of a text, so it keeps its first space.
  Detokenizer(const Tokenizer& tokenizer, bool skip_special_tokens,
              std::span<const TokenId> prompt = {});

  // The characters that this token completes, which may be none.
  std::string push(TokenId id);

  // Ends the stream. A character left unfinished becomes U+FFFD.
  std::string flush();

 private:
  bool is_skipped(TokenId id) const;

  const Tokenizer* tokenizer_;
  bool skip_special_tokens_;
  bool at_start_;
  size_t spaces_to_strip_;
  std::string unfinished_;  // at most three bytes
};

}  // namespace outrider
