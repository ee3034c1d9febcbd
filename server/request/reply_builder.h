#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/reply/reply_parser.h"
#include "server/request/generation.h"
#include "server/text/detokenizer.h"
#include "server/text/stop_matcher.h"

namespace outrider {

// Turns one request's engine outputs into chunks. It looks at one token at a time, so a reply does
// not depend on how its tokens were grouped into steps.
class ReplyBuilder {
 public:
  // Without a tokenizer, chunks have no text.
  ReplyBuilder(const Request& request, const std::vector<std::string>& stops,
               const Tokenizer* tokenizer, const ReplySyntax& syntax = {});

  // A stop string, a tool call or the reasoning budget can make the chunk the last while the engine
  // still goes on.
  ReplyChunk push(Output output);

 private:
  void add_token(TokenId token, bool is_stop_token, ReplyChunk& chunk);
  void add_text(const std::string& text, ReplyChunk& chunk);
  Summary finish(FinishReason reason, ReplyChunk& chunk);
  bool has_stopped() const { return !stop_string_.empty() || parser_->is_done(); }
  bool is_over_budget() const;
  void count_step(const Output& output, int kept_tokens);

  std::optional<Detokenizer> detokenizer_;
  StopMatcher matcher_;
  std::unique_ptr<ReplyParser> parser_;
  std::map<TokenId, std::string> special_stops_;  // stop strings that spell a special token
  std::string stop_string_;                       // the one that has ended the reply
  int min_tokens_;
  std::optional<int> reasoning_budget_;
  uint64_t seed_;
  Usage usage_;
  size_t text_bytes_ = 0;  // in the earlier chunks
};

}  // namespace outrider
