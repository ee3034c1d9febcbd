#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "server/reply/reply_parser.h"

namespace outrider {

// For replies in Harmony (harmony.h). A message to a function is a call, one on the analysis
// channel is reasoning, and any other is text. Models garble headers now and then, so no reply is
// refused: where a header does not end, what follows its known words is the message.
class HarmonyParser final : public ReplyParser {
 public:
  HarmonyParser(ReplySyntax reply_syntax, const Tokenizer* tokenizer);

  void finish(ReplyContent& content) override;
  bool is_reasoning() const override {
    return !is_header_open_ && is_thought_ && function_.empty();
  }
  bool is_in_header() const override { return is_header_open_ && has_marker_; }

 private:
  void push_byte(char byte, ReplyContent& content) override;
  void add_marker(std::string_view marker, ReplyContent& content);
  void add_bytes(std::string_view bytes, ReplyContent& content);
  void end_header();
  void abandon_header(ReplyContent& content);
  void end_message(ReplyContent& content);
  void write(std::string_view bytes, ReplyContent& content);

  std::vector<std::string> spellings_;  // of harmony::kMarkers, as the search finds them
  MarkerSearch markers_;

  // The state of the current message: first its header, and from <|message|> on its body.
  bool is_header_open_;
  bool has_marker_ = false;  // in the header
  std::string header_;       // with a space for each marker
  bool is_thought_ = false;
  std::string function_;  // empty unless it is a call
  std::string arguments_;
  bool has_written_ = false;

  bool has_reasoning_ = false;
  bool has_text_ = false;
};

}  // namespace outrider
