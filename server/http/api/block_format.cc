#include "server/http/api/block_format.h"

#include <utility>

namespace outrider {

std::string BlockFormat::events(const ChoiceDelta& delta) {
  note(delta);
  usage_ = delta.usage;
  std::string sent;
  if (is_streamed_ && !std::exchange(has_started_, true)) sent = start_reply();
  ContentPlace begin;
  for (const ContentPlace& resumption : delta.resumptions) {
    sent += add_stretch(delta, std::exchange(begin, resumption), resumption);
  }
  sent += add_stretch(delta, begin, delta.end());
  summary_ = delta.summary;
  if (summary_) sent += close_if_open();
  // A comment, so that a long call that is held back does not look like a dead connection.
  return sent.empty() ? ":\n\n" : sent;
}

JsonTree BlockFormat::whole(ReplyBacklog backlog) {
  is_streamed_ = false;
  events(backlog.pop());
  return reply_object();
}

// Reasoning, and then text and calls in their order.
std::string BlockFormat::add_stretch(const ReplyContent& content, ContentPlace begin,
                                     ContentPlace end) {
  std::string sent =
      add({BlockKind::kReasoning,
           content.reasoning.substr(begin.reasoning, end.reasoning - begin.reasoning)});
  size_t offset = begin.text;
  for (size_t index = begin.calls; index < end.calls; ++index) {
    const PlacedCall& call = content.tool_calls[index];
    sent += add({BlockKind::kText, content.text.substr(offset, call.text_offset - offset)});
    offset = call.text_offset;
    sent += add({BlockKind::kCall, call.arguments, call.id, call.name});
    sent += close_if_open();
  }
  return sent + add({BlockKind::kText, content.text.substr(offset, end.text - offset)});
}

std::string BlockFormat::add(const Block& piece) {
  if (piece.text.empty()) return "";
  std::string sent;
  if (!is_block_open_ || blocks_.back().kind != piece.kind) {
    sent = close_if_open();
    blocks_.push_back({piece.kind, "", piece.call_id, piece.call_name});
    is_block_open_ = true;
    if (is_streamed_) sent += open_block();
  }
  blocks_.back().text += piece.text;
  return is_streamed_ ? sent + fill_block(piece.text) : "";
}

std::string BlockFormat::close_if_open() {
  return std::exchange(is_block_open_, false) && is_streamed_ ? close_block() : "";
}

}  // namespace outrider
