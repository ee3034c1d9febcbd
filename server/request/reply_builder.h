#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/request/generation.h"
#include "server/text/detokenizer.h"
#include "server/text/stop_matcher.h"

namespace outrider {

// Turns one request's engine outputs into chunks. It looks at one token at a time, so a reply does
// not depend on how its tokens were grouped into steps.
class ReplyBuilder {
 public:
  // Without a tokenizer, chunks have no text.
  ReplyBuilder(const Request& request, std::vector<std::string> stops, const Tokenizer* tokenizer);

  // A stop string can make the chunk the last while the engine still goes on.
  ReplyChunk push(Output output);

 private:
  std::string match(const std::string& text);
  void count_step(const Output& output, int kept_tokens);

  std::optional<Detokenizer> detokenizer_;
  StopMatcher matcher_;
  int min_tokens_;
  uint64_t seed_;
  Usage usage_;
};

}  // namespace outrider
