#pragma once

// A state machine over the reply's bytes, for every format but Harmony:
//   kBeforeReasoning -> [kLabel ->] kReasoning -> kText <-> kCall
//
// The prompt decides where it starts (ReasoningStart). kLabel reads Gemma's "thought\n", and Gemma
// alone can go back from kText to reasoning. Bytes that may begin a marker are held back until the
// next byte decides. In kCall a CallReader takes the bytes, and hands them back as text if they
// form no call.

#include <cstdint>
#include <optional>
#include <string>

#include "server/reply/call_reader.h"
#include "server/reply/reply_parser.h"

namespace outrider {

// For replies that are one text, in which markers enclose the reasoning and each call.
class InlineParser final : public ReplyParser {
 public:
  InlineParser(ReplySyntax reply_syntax, const Tokenizer* tokenizer);

  void finish(ReplyContent& content) override;
  bool is_reasoning() const override { return phase_ == Phase::kReasoning || is_in_header(); }
  bool is_in_header() const override { return phase_ == Phase::kLabel; }

 private:
  enum class Phase : uint8_t { kBeforeReasoning, kLabel, kReasoning, kText, kCall };

  void push_byte(char byte, ReplyContent& content) override;
  void push_before_reasoning(char byte, ReplyContent& content);
  void push_label(char byte, ReplyContent& content);
  void push_reasoning(char byte, ReplyContent& content);
  void push_text(char byte, ReplyContent& content);
  void push_call(char byte, ReplyContent& content);
  void start_reasoning();
  void start_text(ReplyContent& content);
  void end_call(bool may_be_whole, ReplyContent& content);
  void add_text(std::string text, ReplyContent& content);
  bool switches_at(char byte, const std::string& marker) const;

  std::string reasoning_open_;
  std::string call_open_;
  MarkerSearch reasoning_end_;
  MarkerSearch call_start_;
  std::optional<CallReader> call_;

  Phase phase_ = Phase::kText;
  std::string held_;           // before the reasoning; or the padding and marker before a call
  size_t opened_bytes_ = 0;    // of reasoning_open_, and then of the label
  bool skips_breaks_ = false;  // the line breaks that follow a reasoning marker are padding
  bool had_open_ = false;      // the current call had an opening marker
  bool has_text_ = false;
  bool follows_call_ = false;  // with only blanks since
};

}  // namespace outrider
