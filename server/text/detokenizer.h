#pragma once

#include <string>

#include "server/text/tokenizer.h"

namespace outrider {

// Decodes a stream of tokens. Each piece is valid UTF-8, and the pieces joined equal
// Tokenizer::decode() of all the ids. The tokenizer must outlive it.
class Detokenizer {
 public:
  Detokenizer(const Tokenizer& tokenizer, bool skip_special_tokens)
      : tokenizer_(&tokenizer), skip_special_tokens_(skip_special_tokens) {}

  // The characters that this token completes, which may be none.
  std::string push(TokenId id);

  // Ends the stream. A character left unfinished becomes U+FFFD.
  std::string flush();

 private:
  const Tokenizer* tokenizer_;
  bool skip_special_tokens_;
  std::string unfinished_;  // at most three bytes
};

}  // namespace outrider
