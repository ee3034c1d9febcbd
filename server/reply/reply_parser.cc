#include "server/reply/reply_parser.h"

#include <iomanip>
#include <random>
#include <utility>

#include "core/error.h"

namespace outrider {

std::string random_id(std::string_view prefix) {
  std::random_device entropy;
  std::string id(prefix);
  for (int i = 0; i < 4; ++i) id += concat(std::hex, std::setw(8), std::setfill('0'), entropy());
  return id;
}

ReplyParser::ReplyParser(ReplySyntax syntax, const Tokenizer* tokenizer)
    : syntax_(std::move(syntax)), codes_(tokenizer) {
  if (syntax_.reasoning != nullptr && syntax_.reasoning_start != ReasoningStart::kClosed) {
    reasoning_open_ = codes_.add(syntax_.reasoning->open);
    reasoning_end_ = MarkerSearch({codes_.add(syntax_.reasoning->close)}, "\n");
    skips_breaks_ = syntax_.reasoning_start == ReasoningStart::kOpen;
    phase_ = skips_breaks_ ? Phase::kReasoning : Phase::kBeforeReasoning;
  }
  if (const ToolFormat* format = syntax_.calls) {
    call_start_ = MarkerSearch({codes_.add(format->open), codes_.add(format->other_open)}, kBlanks);
    call_.emplace(*format, codes_);
  }
}

void ReplyParser::push(std::string_view text, ReplyContent& content) {
  for (const char byte : text) {
    if (!is_done()) push_byte(byte, content);
  }
}

void ReplyParser::push_byte(char byte, ReplyContent& content) {
  if (skips_breaks_ && byte == '\n') return;
  skips_breaks_ = false;
  switch (phase_) {
    case Phase::kBeforeReasoning: return push_before_reasoning(byte, content);
    case Phase::kText: return push_text(byte, content);
    case Phase::kCall: return push_call(byte, content);
    case Phase::kReasoning:
      if (!reasoning_end_.push(byte, content.reasoning)) return;
      phase_ = Phase::kText;
      skips_breaks_ = true;
  }
}

void ReplyParser::push_before_reasoning(char byte, ReplyContent& content) {
  held_ += byte;
  if (opened_bytes_ == 0 && is_blank(byte)) return;
  if (byte != reasoning_open_[opened_bytes_]) return start_text(content);
  if (++opened_bytes_ < reasoning_open_.size()) return;
  held_.clear();
  phase_ = Phase::kReasoning;
  skips_breaks_ = true;
}

void ReplyParser::start_text(ReplyContent& content) {
  phase_ = Phase::kText;
  push(std::exchange(held_, {}), content);
}

void ReplyParser::push_text(char byte, ReplyContent& content) {
  const size_t size_before = content.text.size();
  if (call_ && !has_text_ && call_start_.holds_only_padding()) {
    if (follows_call_ && is_blank(byte)) return;
    const char opener = syntax_.calls->payload == CallPayload::kJsonList ? '[' : '{';
    if (syntax_.calls->may_lack_open && byte == opener) {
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

void ReplyParser::push_call(char byte, ReplyContent& content) {
  const CallReader::Progress progress = call_->push(byte);
  if (progress == CallReader::Progress::kGoesOn) return;
  end_call(/*may_be_whole=*/progress == CallReader::Progress::kEnded, content);
  if (progress == CallReader::Progress::kBroken) push_text(byte, content);
}

void ReplyParser::end_call(bool may_be_whole, ReplyContent& content) {
  std::vector<ToolCall> calls;
  if (may_be_whole) calls = call_->calls(*syntax_.tools, had_open_);
  const std::string written = std::exchange(held_, {}) + call_->take();
  phase_ = Phase::kText;
  follows_call_ = !calls.empty();
  if (calls.empty()) return add_text(written, content);
  for (ToolCall& call : calls) {
    if (is_done()) break;
    call.id = random_id("call_");
    content.tool_calls.push_back({std::move(call), content.text.size()});
    has_called_ = true;
  }
}

void ReplyParser::add_text(std::string text, ReplyContent& content) {
  text = MarkerCodes::without_codes(std::move(text));
  has_text_ |= !text.empty();
  content.text += text;
}

void ReplyParser::finish(ReplyContent& content) {
  if (phase_ == Phase::kBeforeReasoning) start_text(content);
  if (phase_ == Phase::kReasoning) content.reasoning += reasoning_end_.take();
  if (phase_ == Phase::kCall) end_call(/*may_be_whole=*/true, content);
  if (!follows_call_) add_text(call_start_.take(), content);
}

}  // namespace outrider
