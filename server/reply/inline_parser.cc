#include "server/reply/inline_parser.h"

#include <utility>

namespace outrider {

InlineParser::InlineParser(ReplySyntax reply_syntax, const Tokenizer* tokenizer)
    : ReplyParser(std::move(reply_syntax), tokenizer) {
  const ReasoningFormat* reasoning = syntax().reasoning;
  const ReasoningStart start = syntax().reasoning_start;
  if (reasoning != nullptr && (start != ReasoningStart::kClosed || reasoning->is_channel())) {
    reasoning_open_ = codes().add(reasoning->open);
    reasoning_end_ = MarkerSearch({codes().add(reasoning->close)}, "\n");
    skips_breaks_ = start == ReasoningStart::kOpen;
    if (start == ReasoningStart::kOpen) phase_ = Phase::kReasoning;
    if (start == ReasoningStart::kMayOpen) phase_ = Phase::kBeforeReasoning;
  }
  if (const ToolFormat* format = syntax().calls) {
    call_open_ = codes().add(format->open);
    call_start_ = MarkerSearch({call_open_, codes().add(format->other_open)}, kBlanks);
    call_.emplace(*format, codes());
  }
}

void InlineParser::push_byte(char byte, ReplyContent& content) {
  if (skips_breaks_ && byte == '\n') return;
  skips_breaks_ = false;
  switch (phase_) {
    case Phase::kBeforeReasoning: return push_before_reasoning(byte, content);
    case Phase::kLabel: return push_label(byte, content);
    case Phase::kReasoning: return push_reasoning(byte, content);
    case Phase::kText: return push_text(byte, content);
    case Phase::kCall: return push_call(byte, content);
  }
}

// A channel opens anywhere, and a call ends it. That takes special tokens, which text cannot forge.
bool InlineParser::switches_at(char byte, const std::string& marker) const {
  return MarkerCodes::is_code(byte) && marker.starts_with(byte) && syntax().reasoning != nullptr &&
         syntax().reasoning->is_channel();
}

void InlineParser::push_before_reasoning(char byte, ReplyContent& content) {
  held_ += byte;
  if (opened_bytes_ == 0 && is_blank(byte)) return;
  if (byte != reasoning_open_[opened_bytes_]) return start_text(content);
  if (++opened_bytes_ < reasoning_open_.size()) return;
  held_.clear();
  start_reasoning();
}

void InlineParser::start_reasoning() {
  opened_bytes_ = 0;
  phase_ = syntax().reasoning->is_channel() ? Phase::kLabel : Phase::kReasoning;
  skips_breaks_ = true;
}

// The label's line break may be missing. Text that only begins like the label is reasoning.
void InlineParser::push_label(char byte, ReplyContent& content) {
  const std::string_view label = syntax().reasoning->label;
  if (byte != label[opened_bytes_]) {
    if (label[opened_bytes_] != '\n') content.reasoning += label.substr(0, opened_bytes_);
    phase_ = Phase::kReasoning;
    return push_reasoning(byte, content);
  }
  if (++opened_bytes_ < label.size()) return;
  phase_ = Phase::kReasoning;
  skips_breaks_ = true;
}

void InlineParser::push_reasoning(char byte, ReplyContent& content) {
  const bool starts_call = switches_at(byte, call_open_);
  if (!reasoning_end_.push(byte, content.reasoning) && !starts_call) return;
  reasoning_end_.take();
  phase_ = Phase::kText;
  skips_breaks_ = !starts_call && !has_text_;
  if (starts_call) push_text(byte, content);
}

void InlineParser::start_text(ReplyContent& content) {
  phase_ = Phase::kText;
  push(std::exchange(held_, {}), content);
}

void InlineParser::push_text(char byte, ReplyContent& content) {
  if (switches_at(byte, reasoning_open_)) {
    add_text(call_start_.take(), content);
    content.resume_reasoning();
    return start_reasoning();
  }
  const size_t size_before = content.text.size();
  if (call_ && !has_text_ && call_start_.holds_only_padding()) {
    if (follows_call_ && is_blank(byte)) return;
    const char opener = syntax().calls->payload == CallPayload::kJsonList ? '[' : '{';
    if (syntax().calls->may_lack_open && byte == opener) {
      held_ = call_start_.take();
      had_open_ = false;
      phase_ = Phase::kCall;
      return push_call(byte, content);
    }
  }
  if (call_start_.push(byte, content.text)) {
    held_ = call_start_.take();
    had_open_ = true;
    phase_ = Phase::kCall;
  }
  has_text_ |= content.text.size() > size_before;
  follows_call_ &= is_blank(byte);
}

void InlineParser::push_call(char byte, ReplyContent& content) {
  const CallReader::Progress progress = call_->push(byte);
  if (progress == CallReader::Progress::kGoesOn) return;
  end_call(/*may_be_whole=*/progress == CallReader::Progress::kEnded, content);
  if (progress == CallReader::Progress::kBroken) push_text(byte, content);
}

void InlineParser::end_call(bool may_be_whole, ReplyContent& content) {
  std::vector<ToolCall> calls;
  if (may_be_whole) calls = call_->calls(*syntax().tools, had_open_);
  const std::string written = std::exchange(held_, {}) + call_->take();
  phase_ = Phase::kText;
  follows_call_ = !calls.empty();
  if (calls.empty()) return add_text(written, content);
  for (ToolCall& call : calls) add_call(std::move(call), content);
}

void InlineParser::add_text(std::string text, ReplyContent& content) {
  text = MarkerCodes::without_codes(std::move(text));
  has_text_ |= !text.empty();
  content.text += text;
}

void InlineParser::finish(ReplyContent& content) {
  if (phase_ == Phase::kBeforeReasoning) start_text(content);
  if (phase_ == Phase::kReasoning) content.reasoning += reasoning_end_.take();
  if (phase_ == Phase::kCall) end_call(/*may_be_whole=*/true, content);
  if (!follows_call_) add_text(call_start_.take(), content);
}

}  // namespace outrider
