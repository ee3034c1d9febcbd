#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/reply/call_reader.h"
#include "server/reply/content.h"
#include "server/reply/syntax.h"

namespace outrider {

// Sorts the text of a reply into reasoning, answer and tool calls. It reads a byte at a time, so
// the result does not depend on how the text is cut. A call is held back until it is whole, and
// one that is malformed is then given back as text.
class ReplyParser {
 public:
  // `tokenizer` tells which markers are special tokens, and may be null.
  ReplyParser(ReplySyntax syntax, const Tokenizer* tokenizer);

  // What to push for a special token, which has no text. Empty unless it is a marker.
  std::string marker_code(TokenId token) const { return codes_.code_of(token); }

  void push(std::string_view text, ReplyContent& content);
  void finish(ReplyContent& content);

  bool is_reasoning() const { return phase_ == Phase::kReasoning; }
  bool has_called() const { return has_called_; }
  // The reply has the one call that it may have, and is to end here.
  bool is_done() const { return has_called_ && syntax_.has_single_call; }

 private:
  enum class Phase : uint8_t { kBeforeReasoning, kReasoning, kText, kCall };

  void push_byte(char byte, ReplyContent& content);
  void push_before_reasoning(char byte, ReplyContent& content);
  void push_text(char byte, ReplyContent& content);
  void push_call(char byte, ReplyContent& content);
  void start_text(ReplyContent& content);
  void end_call(bool may_be_whole, ReplyContent& content);
  void add_text(std::string text, ReplyContent& content);

  ReplySyntax syntax_;
  MarkerCodes codes_;
  std::string reasoning_open_;
  MarkerSearch reasoning_end_;
  MarkerSearch call_start_;
  std::optional<CallReader> call_;

  Phase phase_ = Phase::kText;
  std::string held_;           // before the reasoning; or the padding and marker before a call
  size_t opened_bytes_ = 0;    // of reasoning_open_
  bool skips_breaks_ = false;  // the line breaks that follow a reasoning marker are padding
  bool had_open_ = false;      // the current call had an opening marker
  bool has_text_ = false;
  bool has_called_ = false;
  bool follows_call_ = false;  // with only blanks since
};

}  // namespace outrider
