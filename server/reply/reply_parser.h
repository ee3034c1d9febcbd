#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "server/reply/content.h"
#include "server/reply/marker_search.h"
#include "server/reply/syntax.h"

namespace outrider {

// Sorts the text of a reply into reasoning, answer and tool calls. It reads a byte at a time, so
// the result does not depend on how the text is cut. A call is held back until it is whole, and
// one that is malformed is then given back as text.
class ReplyParser {
 public:
  // `tokenizer` tells which markers are special tokens, and may be null.
  static std::unique_ptr<ReplyParser> make(ReplySyntax syntax, const Tokenizer* tokenizer);

  ReplyParser(const ReplyParser&) = delete;
  ReplyParser& operator=(const ReplyParser&) = delete;
  virtual ~ReplyParser() = default;

  // What to push for a special token, which has no text. Empty unless it is a marker.
  std::string marker_code(TokenId token) const { return codes_.code_of(token); }

  void push(std::string_view text, ReplyContent& content);
  virtual void finish(ReplyContent& content) = 0;

  virtual bool is_reasoning() const = 0;
  // The next text names a role or a channel, and no client will see it.
  virtual bool is_in_header() const = 0;
  bool has_called() const { return has_called_; }
  // The reply has the one call that it may have, and is to end here.
  bool is_done() const { return has_called_ && syntax_.has_single_call; }

 protected:
  ReplyParser(ReplySyntax syntax, const Tokenizer* tokenizer)
      : syntax_(std::move(syntax)), codes_(tokenizer) {}

  virtual void push_byte(char byte, ReplyContent& content) = 0;
  void add_call(ToolCall call, ReplyContent& content);

  const ReplySyntax& syntax() const { return syntax_; }
  MarkerCodes& codes() { return codes_; }

 private:
  ReplySyntax syntax_;
  MarkerCodes codes_;
  bool has_called_ = false;
};

}  // namespace outrider
